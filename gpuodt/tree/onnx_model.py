"""The tree as an ONNX graph.

ONNX's own tree operators take one matrix of one type, so they know no text and round large
integers. Here plain operators answer every condition, pick the leaf, and look up what it says.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuodt._version import __version__
from gpuodt.data.schema import Condition
from gpuodt.data.series import as_text
from gpuodt.tree.labels import plain_label
from gpuodt.tree.onnx_inputs import NO_INTEGER, Input, inputs_of, limit_of
from gpuodt.tree.outcomes import Classes, Risks, Values
from gpuodt.tree.structure import Tree

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError(f'to_onnx() needs onnx ({error}). Run: pip install "gpuodt[onnx]"') from error

# These date from 2021, so that runtimes which are long in service can load the model.
_IR_VERSION, _OPSETS = 8, {"": 15, "ai.onnx.ml": 2}


class _Graph:
    """Gathers operators and constants, under names that no input has."""

    def __init__(self, inputs: list[Input]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._prefix = "_"
        while any(each.name.startswith(self._prefix) for each in inputs):
            self._prefix += "_"

    def _name(self) -> str:
        return f"{self._prefix}{len(self.nodes) + len(self.constants)}"

    def constant(self, values: ArrayLike, dtype: Any = None) -> str:
        name = self._name()
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def add(self, operator: str, *operands: str, result: str = "", **attributes: Any) -> str:
        result = result or self._name()
        self.nodes.append(helper.make_node(operator, operands, [result], **attributes))
        return result


def to_onnx(tree: Tree) -> ModelProto:
    inputs = inputs_of(tree)
    graph = _Graph(list(inputs.values()))
    leaves = graph.add("Reshape", _leaves(graph, tree, inputs), graph.constant([-1], np.int64))
    outputs = []
    for name, table in _tables(tree).items():
        graph.add("Gather", graph.constant(table), leaves, result=name)
        outputs.append(_declared(name, table.dtype, table.shape[1:]))
    declared = [
        _declared(each.name, each.dtype, (1,), each.description) for each in inputs.values()
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "tree", declared, outputs, graph.constants),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
        producer_name="gpuodt",
        producer_version=__version__,
    )
    if isinstance(tree.outcome, Classes):
        helper.set_model_props(model, {"classes": json.dumps(_labels(tree.classes).tolist())})
    elif isinstance(tree.outcome, Values):
        helper.set_model_props(model, {"outputs": json.dumps(list(tree.outcome.names))})
    return model


def _declared(name: str, dtype: Any, shape: tuple[int, ...], description: str = "") -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape], description)


def _tables(tree: Tree) -> dict[str, NDArray[Any]]:
    """Each output, by node."""
    outcome = tree.outcome
    if isinstance(outcome, Values | Risks):
        return {"value": outcome.predictions.reshape(tree.node_count, -1).astype(np.float64)}
    if isinstance(outcome, Classes):
        labels = _labels(outcome.labels)[outcome.chosen]
        return {"label": labels, "probabilities": outcome.probabilities}
    return {"label": _labels(outcome.predictions)}


def _labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Booleans and numbers stay what they are, and any other label becomes its text."""
    plain = list(map(plain_label, labels))
    types = set(map(type, plain))
    if types in ({bool}, {float}):
        return np.array(plain)
    if types == {int} and all(abs(each) < 2**63 for each in plain):
        return np.array(plain, np.int64)
    texts = list(map(as_text, plain))
    if len(set(texts)) < len(set(plain)):
        raise ValueError("Two labels of different types read alike as text. Fit with text labels.")
    return np.array(texts, object)


def _leaves(graph: _Graph, tree: Tree, inputs: dict[int, Input]) -> str:
    """[rows, 1]: the leaf that each row reaches."""
    if tree.node_count == 1:
        (only,) = inputs.values()
        zero = numpy_helper.from_array(np.zeros(1, np.int64))
        return graph.add("ConstantOfShape", graph.add("Shape", only.name), value=zero)
    answers: dict[Condition, str] = {}
    reached: dict[int, str] = {}
    for node, condition in reversed(list(enumerate(tree.conditions))):
        if condition is None:
            reached[node] = graph.constant(node, np.int64)
            continue
        if condition not in answers:
            answers[condition] = _answers(graph, condition, inputs[condition.column])
        no, yes = tree.children[node].tolist()
        reached[node] = graph.add("Where", answers[condition], reached[yes], reached[no])
    return reached[0]


def _answers(graph: _Graph, condition: Condition, source: Input) -> str:
    if condition.operator == "is missing":
        return _is_missing(graph, source)
    if condition.operator == "in":
        test = _one_of(graph, source, condition.spellings(source.column))
    elif condition.operator == "is true":
        test = graph.add("Not", graph.add("Equal", source.name, graph.constant(0.0)))
    else:
        limit = graph.constant(limit_of(condition, source.column), source.dtype)
        test = graph.add("LessOrEqual", source.name, limit)
    if condition.missing:
        return graph.add("Or", test, _is_missing(graph, source))
    return graph.add("And", test, graph.add("Not", _is_missing(graph, source)))


def _is_missing(graph: _Graph, source: Input) -> str:
    if source.dtype is object:
        return _one_of(graph, source, source.blanks)
    if source.dtype is np.int64:
        return graph.add("Equal", source.name, graph.constant(NO_INTEGER, np.int64))
    return graph.add("Not", graph.add("Equal", source.name, source.name))


def _one_of(graph: _Graph, source: Input, members: Any) -> str:
    if source.dtype is object:
        found = graph.add(
            "LabelEncoder",
            source.name,
            domain="ai.onnx.ml",
            keys_strings=list(members),
            values_int64s=[1] * len(members),
            default_int64=0,
        )
    else:
        equal = graph.add("Equal", source.name, graph.constant(members, source.dtype))
        found = graph.add("ReduceMax", graph.add("Cast", equal, to=TensorProto.INT32), axes=[1])
    return graph.add("Cast", found, to=TensorProto.BOOL)
