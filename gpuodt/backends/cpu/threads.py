"""Work that several threads finish together."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future


class Chores:
    """Numbered chores. Each thread that needs them done takes its turn at those that are left."""

    def __init__(self, count: int) -> None:
        self._outcomes: list[Future[None]] = [Future() for _ in range(count)]
        self._left = list(range(count))
        self._lock = threading.Lock()

    def help(self, do: Callable[[int], None]) -> None:
        """Return when all are done. A chore's exception reaches every helper."""
        while (number := self._take()) is not None:
            try:
                do(number)
            except BaseException as error:
                self._outcomes[number].set_exception(error)
            else:
                self._outcomes[number].set_result(None)
        for outcome in self._outcomes:
            outcome.result()

    def _take(self) -> int | None:
        with self._lock:
            return self._left.pop() if self._left else None
