"""`GraphBuilder`: writes an ONNX graph one operator at a time."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy from onnx import ModelProto, checker, helper, numpy_helper

from jaxswarm.runtime.errors import ErrorCode, InputError

_OPSET = 20  # the first with RegexFullMatch
_IR_VERSION = 9  # the oldest for that opset, since a runtime rejects versions newer than itself
_MAX_BYTES = 2**31 - 2**24  # of the constants; protobuf limits a message to 2 GiB

# The name of a tensor in the graph, or a constant.
type Operand = str | ArrayLike


def _get_tensor_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe_tensor(name: str, dtype: DTypeLike, shape: Sequence[int]) -> Any:
    return helper.make_tensor_value_info(name, _get_tensor_type(dtype), ["n_samples", *shape])


class GraphBuilder:
    """Methods return a tensor's name. Inputs and outputs have a leading axis of samples."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        """No intermediate tensor gets one of ``reserved_names``, those of inputs and outputs."""
        reserved = set(reserved_names)
        self._names = (name for i in itertools.count() if (name := f"t{i}") not in reserved)
        self._nodes: list[Any] = []
        self._casts: list[Any] = []  # of constants, outside any loop
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._byte_count = 0

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[int] = ()) -> str:
        self._inputs.append(_describe_tensor(name, dtype, shape))
        return name

    def add_output(
        self, name: str, tensor: str, dtype: DTypeLike, shape: Sequence[int] = ()
    ) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(_describe_tensor(name, dtype, shape))

    def add_constant(self, value: ArrayLike) -> str:
        """A matrix of bits or small counts is stored as bytes, which the runtime converts once."""
        array, name = np.asarray(value), next(self._names)
        if (
            array.dtype == float
            and array.ndim == 2
            and np.array_equal(array.clip(0, 255) // 1, array)
        ):
            stored = self.add_constant(array.astype(np.uint8))
            self._casts.append(
                helper.make_node("Cast", [stored], [name], to=_get_tensor_type(float))
            )
            return name
        self._byte_count += array.nbytes
        if self._byte_count > _MAX_BYTES:
            message = "The model cannot be exported: its arrays exceed ONNX's limit of 2 GiB."
            raise InputError(message, code=ErrorCode.LIMIT_EXCEEDED)
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def apply(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self.add_constant(x) for x in operands]
        output = next(self._names)
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self.apply("Cast", tensor, to=_get_tensor_type(dtype))

    def sum_last_axis(self, tensor: str, keepdims: bool = False) -> str:
        return self.apply("ReduceSum", tensor, [-1], keepdims=int(keepdims))

    def map_rows(self, function: Callable[[str], str], matrix: str) -> str:
        """A loop over the rows of ``matrix``. ``function`` maps a float64 vector to another."""
        outer_nodes, self._nodes, row = self._nodes, [], next(self._names)
        inputs, outputs = (
            [helper.make_tensor_value_info(name, _get_tensor_type(float), [None])]
            for name in (row, function(row))
        )
        body = helper.make_graph(self._nodes, f"{row}_loop", inputs, outputs)
        self._nodes = outer_nodes
        return self.apply("Scan", matrix, body=body, num_scan_inputs=1)

    def build_model(self, name: str, metadata: dict[str, str]) -> ModelProto:
        nodes = self._casts + self._nodes
        model = helper.make_model(
            helper.make_graph(nodes, name, self._inputs, self._outputs, self._constants),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="jaxswarm",
            producer_version=version("jaxswarm"),
        )
        helper.set_model_props(model, metadata)
        checker.check_model(model)
        return model
