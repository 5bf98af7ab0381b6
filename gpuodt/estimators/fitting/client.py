"""A Dask client is a connection: copies of an estimator share it, and no file holds it."""

from __future__ import annotations

import copy
import os
from typing import Any, Self

from sklearn.base import BaseEstimator


class SharesClient:
    client: Any

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `gpuodt.load`. A failure leaves an existing file intact."""
        # A file from elsewhere must not decide where a refit sends its data.
        super(SharesClient, _without_client(self)).save(path)  # type: ignore[misc]

    def __sklearn_clone__(self) -> Self:
        twin: Self = BaseEstimator.__sklearn_clone__(_without_client(self))
        twin.client = self.client
        return twin

    def __copy__(self) -> Self:
        return self._twin(self.__getstate__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._twin(copy.deepcopy(self.__getstate__(), memo))

    def _twin(self, state: dict[str, Any]) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(state, client=self.client)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the address, so that a fit in another process finds the same cluster."""
        state: Any = super().__getstate__()
        return {**state, "client": _address(self.client)}


def _without_client(model: Any) -> Any:
    bare = copy.copy(model)
    bare.client = None
    if hasattr(bare, "best_estimator_"):
        bare.best_estimator_ = _without_client(bare.best_estimator_)
    return bare


def _address(client: Any) -> Any:
    """A client that is closed has none, and nor does the pickle."""
    if not hasattr(client, "scheduler"):
        return client
    if isinstance(address := getattr(client, "scheduler_address", None), str):  # a cluster
        return address if "://" in address else None
    return client.scheduler.address if getattr(client, "status", "") == "running" else None
