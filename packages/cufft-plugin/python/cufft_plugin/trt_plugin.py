"""The TensorRT plugin "CufftTransform", version 1: an IPluginV3 and its creator.

Call `register()` before building or deserializing an engine that uses it.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from cufft_plugin.abi import Kind, Plan, Precision
from cufft_plugin.operation import Operation

try:
    import tensorrt as trt
except ModuleNotFoundError:
    # The lean runtime has the same plugin classes, and no builder.
    import tensorrt_lean_bindings as trt

NAME = "CufftTransform"
VERSION = "1"

_KINDS = {kind.name.lower(): kind for kind in Kind}
# TensorRT has no double-precision tensors.
_PRECISIONS = {trt.DataType.FLOAT: Precision.SINGLE, trt.DataType.HALF: Precision.HALF}
_INTEGERS = (trt.PluginFieldType.INT64, trt.PluginFieldType.INT32)
# The types that each field is accepted in; the first is the one written.
_FIELD_TYPES = {
    "kind": (trt.PluginFieldType.CHAR,),
    "sizes": _INTEGERS,
    "inverse": _INTEGERS,
    "norm": (trt.PluginFieldType.CHAR,),
}


def _read_fields(fields: trt.PluginFieldCollection) -> Operation:
    given = {}
    for field in fields:
        if field.name not in _FIELD_TYPES:
            raise ValueError(f"unknown field {field.name!r}; there are {', '.join(_FIELD_TYPES)}")
        if field.type not in _FIELD_TYPES[field.name]:
            expected = _FIELD_TYPES[field.name][0].name
            raise ValueError(f"{field.name} must be of type {expected}, not {field.type.name}")
        given[field.name] = field.data

    def text(name: str, default: str) -> str:
        return bytes(given[name]).rstrip(b"\0").decode() if name in given else default

    kind = text("kind", "c2c")
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
    inverse = [int(value) for value in given.get("inverse", [kind == "c2r"])]
    if inverse not in ([0], [1]):
        raise ValueError(f"inverse must be 0 or 1, not {inverse}")
    sizes = tuple(int(size) for size in given.get("sizes", ()))
    return Operation(_KINDS[kind], sizes, inverse == [1], text("norm", "backward"))


def _write_fields(operation: Operation) -> list[trt.PluginField]:
    values = {
        "kind": operation.kind.name.lower().encode(),
        "sizes": np.array(operation.sizes, np.int64),
        "inverse": np.array([operation.inverse], np.int64),
        "norm": operation.norm.encode(),
    }
    return [trt.PluginField(name, value, _FIELD_TYPES[name][0]) for name, value in values.items()]


def _powers_of_two_in(count: int) -> list[int]:
    """Largest first, so that each part starts at an even index, aligned to a complex number."""
    return [2**bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]


class FftPlugin(
    trt.IPluginV3,  # type: ignore[misc]
    trt.IPluginV3OneCore,  # type: ignore[misc]
    trt.IPluginV3OneBuild,  # type: ignore[misc]
    trt.IPluginV3OneRuntime,  # type: ignore[misc]
):
    """One input and one output, of the same type. The batch axes may be dynamic.

    TensorRT wants one workspace size for every batch up to the largest, but cuFFT can need more
    for a small batch than for a large one. So a batch runs in parts that are powers of two: those
    are few enough to ask cuFFT about each.
    """

    def __init__(self, operation: Operation) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        self.plugin_name = NAME
        self.plugin_version = VERSION
        self.plugin_namespace = ""
        self.num_outputs = 1
        self.operation = operation
        # A collection only points into its fields' buffers, so they must live as long as we do.
        self._fields = _write_fields(operation)
        self._collection = trt.PluginFieldCollection(self._fields)
        self._plans: dict[tuple[Precision, int], Plan] = {}

    def get_capability_interface(self, capability: trt.PluginCapabilityType) -> "FftPlugin":
        return self

    def clone(self) -> "FftPlugin":
        return FftPlugin(self.operation)

    def attach_to_context(self, context: trt.IPluginResourceContext) -> "FftPlugin":
        return self.clone()

    def destroy(self) -> None:
        self._plans.clear()

    def get_fields_to_serialize(self) -> trt.PluginFieldCollection_:
        """Return the C struct: the bindings can convert a list only inside a call from Python."""
        return trt.PluginFieldCollection_(self._collection)

    def get_output_data_types(self, input_types: Sequence[trt.DataType]) -> list[trt.DataType]:
        return [input_types[0]]

    def get_output_shapes(
        self,
        inputs: Sequence[trt.DimsExprs],
        shape_inputs: Sequence[trt.DimsExprs],
        builder: trt.IExprBuilder,
    ) -> list[trt.DimsExprs]:
        batch_rank = len(inputs[0]) - len(self.operation.input_axes)
        batch_axes = [inputs[0][axis] for axis in range(batch_rank)]
        signal_axes = [builder.constant(size) for size in self.operation.output_axes]
        return [trt.DimsExprs(batch_axes + signal_axes)]

    def supports_format_combination(
        self, position: int, tensors: Sequence[trt.DynamicPluginTensorDesc], num_inputs: int
    ) -> bool:
        tensor = tensors[position].desc
        return (
            num_inputs == 1
            and self.supports_types(tensors[0].desc.type, tensor.type)
            and tensor.format == trt.TensorFormat.LINEAR
        )

    def supports_types(self, input_type: trt.DataType, output_type: trt.DataType) -> bool:
        if input_type != output_type or input_type not in _PRECISIONS:
            return False
        powers_of_two = all(size.bit_count() == 1 for size in self.operation.sizes)
        return powers_of_two or _PRECISIONS[input_type] != Precision.HALF

    def configure_plugin(
        self,
        inputs: Sequence[trt.DynamicPluginTensorDesc],
        outputs: Sequence[trt.DynamicPluginTensorDesc],
    ) -> None:
        """Refuse a profile in which more than the batch axes vary."""
        for shape in (inputs[0].min, inputs[0].max):
            self.operation.batch_of(shape)

    def get_workspace_size(
        self,
        inputs: Sequence[trt.DynamicPluginTensorDesc],
        outputs: Sequence[trt.DynamicPluginTensorDesc],
    ) -> int:
        largest = self.operation.batch_of(inputs[0].max)
        plans = [self._plan(inputs[0].desc.type, 2**bit) for bit in range(largest.bit_length())]
        return max((plan.workspace_bytes for plan in plans), default=0)

    def set_tactic(self, tactic: int) -> None:
        """TensorRT passes 0 to a plugin that offers no tactics; the bindings have no default."""
        if tactic != 0:
            raise ValueError(f"{NAME} has only the default tactic 0, not {tactic}")

    def on_shape_change(
        self, inputs: Sequence[trt.PluginTensorDesc], outputs: Sequence[trt.PluginTensorDesc]
    ) -> None:
        """Plan ahead: planning allocates, which `enqueue` must not do while a graph is captured."""
        for part in _powers_of_two_in(self.operation.batch_of(inputs[0].dims)):
            self._plan(inputs[0].type, part)

    def enqueue(
        self,
        input_descs: Sequence[trt.PluginTensorDesc],
        output_descs: Sequence[trt.PluginTensorDesc],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        data_type, source, target = input_descs[0].type, inputs[0], outputs[0]
        for part in _powers_of_two_in(self.operation.batch_of(input_descs[0].dims)):
            plan = self._plan(data_type, part)
            plan.execute(
                source,
                target,
                workspace=workspace,
                # TensorRT does not pass the size: it gives what get_workspace_size asked for.
                workspace_bytes=plan.workspace_bytes,
                inverse=self.operation.inverse,
                scale=self.operation.scale,
                stream=stream,
            )
            source += part * math.prod(self.operation.input_axes) * data_type.itemsize
            target += part * math.prod(self.operation.output_axes) * data_type.itemsize

    def _plan(self, data_type: trt.DataType, batch: int) -> Plan:
        precision = _PRECISIONS[data_type]
        if (precision, batch) not in self._plans:
            plan = Plan(self.operation.kind, precision, self.operation.sizes, batch)
            self._plans[precision, batch] = plan
        return self._plans[precision, batch]


class FftPluginCreator(trt.IPluginCreatorV3One):  # type: ignore[misc]
    """Makes the plugin from a network's fields, and again from those stored in an engine."""

    def __init__(self) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self.name = NAME
        self.plugin_version = VERSION
        self.plugin_namespace = ""
        self._fields = [
            trt.PluginField(name, b"", types[0]) for name, types in _FIELD_TYPES.items()
        ]
        self.field_names = trt.PluginFieldCollection(self._fields)

    def create_plugin(
        self, name: str, fields: trt.PluginFieldCollection, phase: trt.TensorRTPhase
    ) -> FftPlugin:
        return FftPlugin(_read_fields(fields))


@functools.cache
def register() -> FftPluginCreator:
    """Add the creator to TensorRT's registry, once. The cache keeps it alive for the registry."""
    creator = FftPluginCreator()
    if not trt.get_plugin_registry().register_creator(creator):
        raise RuntimeError(f"TensorRT already has another plugin {NAME}, version {VERSION}")
    return creator
