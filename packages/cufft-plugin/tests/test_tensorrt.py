"""The plugin, called through TensorRT's real bindings and registry, but outside an engine."""

import ctypes
import gc
import importlib

import numpy as np
import pytest

pytestmark = pytest.mark.vendor("cuda")


@pytest.fixture(scope="module")
def trt(abi):
    try:
        module = importlib.import_module("cufft_plugin.trt_plugin")
    except ImportError as error:
        if not (error.name or "").startswith("tensorrt"):
            raise
        pytest.skip(f"TensorRT's bindings (SDK tensorrt-lean) cannot be imported: {error}")
    module.register()
    return module.trt


@pytest.fixture
def creator(trt):
    return trt.get_plugin_registry().get_creator("CufftTransform", "1")


@pytest.fixture
def create(trt, creator):
    def field(name, value):
        if isinstance(value, str):
            return trt.PluginField(name, value.encode() + b"\0", trt.PluginFieldType.CHAR)
        return trt.PluginField(name, np.array(value, np.int32, ndmin=1), trt.PluginFieldType.INT32)

    def make(**values):
        fields = [field(name, value) for name, value in values.items()]
        collection = trt.PluginFieldCollection(fields)
        return creator.create_plugin("fft", collection, trt.TensorRTPhase.BUILD)

    return make


@pytest.fixture
def tensor(trt):
    def describe(shape, data_type="FLOAT", *, least=None):
        described = trt.DynamicPluginTensorDesc()
        described.desc.type = getattr(trt.DataType, data_type)
        described.desc.dims = described.opt = described.max = trt.Dims(shape)
        described.min = trt.Dims(least or shape)
        return described

    return describe


class Interface:
    """A C++ interface of TensorRT, called through its table of virtual functions as an engine does.

    A call from Python goes straight to our method, and would miss what the bindings demand of it.
    """

    # In the order of TensorRT's headers, after the four entries of IVersionedInterface.
    METHODS = (
        ("createPlugin",),
        ("getCapabilityInterface", "clone"),
        ("setTactic", "onShapeChange", "enqueue", "attachToContext", "getFieldsToSerialize"),
        ("configurePlugin", "getOutputDataTypes", "getOutputShapes", "supportsFormatCombination",
         "getNbOutputs", "getWorkspaceSize", "getValidTactics", "getNbTactics"),
    )  # fmt: skip

    def __init__(self, address):
        assert address
        self.address = address

    def call(self, name, *arguments, returns=ctypes.c_int32):
        [slot] = [4 + names.index(name) for names in self.METHODS if name in names]
        table = ctypes.cast(self.address, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
        signature = ctypes.CFUNCTYPE(returns, *[ctypes.c_void_p] * (1 + len(arguments)))
        return signature(table[slot])(self.address, *arguments)

    def get(self, name, *arguments):
        return Interface(self.call(name, *arguments, returns=ctypes.c_void_p))


def address_of(bound):
    """pybind11 keeps the pointer to the C++ object right after Python's own header."""
    return ctypes.c_void_p.from_address(id(bound) + object.__basicsize__).value


@pytest.fixture
def as_engine(trt, creator):
    """Take a plugin through building and loading. Returns its runtime, and its workspace size."""

    def part(plugin, name):
        return plugin.get("getCapabilityInterface", int(getattr(trt.PluginCapabilityType, name)))

    def create(fields, phase):
        phase = int(getattr(trt.TensorRTPhase, phase))
        return Interface(address_of(creator)).get("createPlugin", b"fft", fields, phase)

    def load(plugin, given, result):
        fields = plugin.get_fields_to_serialize()
        built = create(address_of(fields), "BUILD").get("clone")
        build, tensors = part(built, "BUILD"), (address_of(given), 1, address_of(result), 1)
        types = (ctypes.c_int32 * 1)(int(given.desc.type)), (ctypes.c_int32 * 1)(-1)
        assert (build.call("getNbOutputs"), build.call("getNbTactics")) == (1, 0)
        assert build.call("getOutputDataTypes", types[1], 1, types[0], 1) == 0
        assert types[1][0] == types[0][0]
        assert build.call("configurePlugin", *tensors) == 0
        size = build.call("getWorkspaceSize", *tensors, returns=ctypes.c_size_t)
        loaded = create(part(built, "RUNTIME").get("getFieldsToSerialize").address, "RUNTIME")
        runtime = part(part(loaded, "RUNTIME").get("attachToContext", None), "RUNTIME")
        assert runtime.call("setTactic", 0) == 0
        return runtime, size

    return load


def run_as_engine(runtime, given, result, source, target, workspace, stream):
    descs = address_of(given.desc), address_of(result.desc)
    assert runtime.call("onShapeChange", descs[0], 1, descs[1], 1) == 0
    buffers = [(ctypes.c_void_p * 1)(pointer) for pointer in (source, target)]
    assert runtime.call("enqueue", *descs, *buffers, workspace, stream) == 0


def stored(plugin):
    """What an engine would keep of the plugin."""
    return [(f.name, f.type, f.data.copy()) for f in plugin.get_fields_to_serialize()]


def restored(trt, creator, stored_fields):
    fields = [trt.PluginField(name, data, kind) for name, kind, data in stored_fields]
    collection = trt.PluginFieldCollection(fields)
    return creator.create_plugin("fft", collection, trt.TensorRTPhase.RUNTIME)


def test_the_registry_holds_one_creator_with_its_fields(trt):
    importlib.import_module("cufft_plugin.trt_plugin").register()
    gc.collect()
    (creator,) = [c for c in trt.get_plugin_registry().all_creators if c.name == "CufftTransform"]
    assert [(field.name, field.type.name) for field in creator.field_names] == [
        ("kind", "CHAR"),
        ("sizes", "INT64"),
        ("inverse", "INT64"),
        ("norm", "CHAR"),
    ]


def test_a_plugin_has_all_three_capabilities(trt, create):
    plugin = create(sizes=[8])
    core, build, runtime = (
        plugin.get_capability_interface(getattr(trt.PluginCapabilityType, name))
        for name in ("CORE", "BUILD", "RUNTIME")
    )
    assert (core.plugin_name, core.plugin_version) == ("CufftTransform", "1")
    assert build.num_outputs == 1
    assert build.get_output_data_types([trt.DataType.HALF]) == [trt.DataType.HALF]
    assert isinstance(runtime, trt.IPluginV3OneRuntime)


def test_serialization_and_cloning_keep_every_field(trt, creator, create):
    plugin = create(kind="c2r", sizes=[6, 9], norm="ortho")
    gc.collect()
    for copy in (restored(trt, creator, stored(plugin)), plugin.clone()):
        assert copy is not plugin
        assert {name: data.tolist() for name, _, data in stored(copy)} == {
            "kind": list(b"c2r"),
            "sizes": [6, 9],
            "inverse": [1],
            "norm": list(b"ortho"),
        }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "sizes must be 1 to 3 positive numbers"),
        ({"sizes": [2, 2, 2, 2]}, "sizes must be 1 to 3 positive numbers"),
        ({"sizes": [8, -1]}, "sizes must be 1 to 3 positive numbers"),
        ({"sizes": "8"}, "sizes must be of type INT64, not CHAR"),
        ({"sizes": [8], "kind": "dct"}, "kind must be one of c2c, r2c, c2r"),
        ({"sizes": [8], "norm": "none"}, "norm must be one of backward, ortho, forward"),
        ({"sizes": [8], "inverse": 2}, "inverse must be 0 or 1"),
        ({"sizes": [8], "kind": "r2c", "inverse": 1}, "inverse must be 0 for r2c"),
        ({"size": [8]}, "unknown field 'size'"),
    ],
)
def test_a_bad_field_is_named(create, fields, message):
    with pytest.raises(ValueError, match=message):
        create(**fields)


@pytest.mark.parametrize("kind", ["C2C", "R2C", "C2R"])
def test_tensor_shapes_are_those_of_numpy(create, example, kind):
    for sizes in [(8,), (4, 7), (2, 3, 1)]:
        operation = create(kind=kind.lower(), sizes=sizes).operation
        given, expected = example(kind, np.float32, sizes, [2, 3])
        assert operation.batch_of(given.shape) == 6
        assert (2, 3, *operation.output_axes) == expected.shape


@pytest.mark.parametrize(
    ("size", "input_type", "output_type", "supported"),
    [
        (12, "FLOAT", "FLOAT", True),
        (16, "HALF", "HALF", True),
        (12, "HALF", "HALF", False),
        (16, "FLOAT", "HALF", False),
        (16, "INT32", "INT32", False),
    ],
)
def test_only_types_that_cufft_can_compute_are_offered(
    trt, create, size, input_type, output_type, supported
):
    # The lean bindings have no TensorFormat, so the layout's half of the check cannot be run.
    types = [getattr(trt.DataType, name) for name in (input_type, output_type)]
    assert create(sizes=[size]).supports_types(*types) == supported


def test_a_profile_may_vary_only_the_batch(create, tensor):
    plugin = create(sizes=[8])
    plugin.configure_plugin([tensor((4, 8, 2), least=(1, 8, 2))], [])
    with pytest.raises(ValueError, match=r"is \(4, 4, 2\), but must end in \(8, 2\)"):
        plugin.configure_plugin([tensor((4, 8, 2), least=(4, 4, 2))], [])


def test_an_empty_batch_needs_no_workspace_and_no_device(create, tensor, as_engine):
    plugin, empty = create(kind="c2r", sizes=[8]), tensor((0, 5, 2))
    runtime, workspace_bytes = as_engine(plugin, empty, tensor((0, 8)))
    assert workspace_bytes == 0
    run_as_engine(runtime, empty, tensor((0, 8)), 0, 0, 0, 0)
    assert runtime.call("setTactic", 1) != 0


@pytest.mark.parametrize(
    ("data_type", "sizes", "norm"),
    [("FLOAT", (1009,), "backward"), ("FLOAT", (3, 5, 6), "forward"), ("HALF", (8, 32), "ortho")],
    ids=str,
)
@pytest.mark.parametrize(("kind", "inverse"), [("C2C", 0), ("C2C", 1), ("R2C", 0), ("C2R", 1)])
def test_enqueue_matches_numpy_for_each_batch_of_a_profile(
    gpuyard_gpu, as_engine, create, tensor, example, assert_close,
    kind, inverse, data_type, sizes, norm,
):  # fmt: skip
    dtype = {"FLOAT": np.float32, "HALF": np.float16}[data_type]
    examples = [
        example(kind, dtype, sizes, batch, inverse=inverse, norm=norm)
        for batch in [(4, 3), (1, 1), (3, 1), (3, 3)]
    ]
    largest, least = examples[0][0].shape, examples[1][0].shape
    built = create(kind=kind.lower(), sizes=sizes, inverse=inverse, norm=norm)
    profile = tensor(largest, data_type, least=least), tensor(examples[0][1].shape, data_type)
    (runtime, workspace_bytes), guard = as_engine(built, *profile), b"\xa5" * 256
    workspace = gpuyard_gpu.upload(bytes(workspace_bytes) + guard)

    stream = gpuyard_gpu.stream()
    for given, expected in examples:
        described = tensor(given.shape, data_type), tensor(expected.shape, data_type)
        source = gpuyard_gpu.upload(given.tobytes())
        output_bytes = expected.size * given.itemsize
        target = gpuyard_gpu.alloc(output_bytes)
        gpuyard_gpu.synchronize()
        run_as_engine(runtime, *described, source, target, workspace, stream)
        result = np.frombuffer(gpuyard_gpu.download(target, output_bytes), dtype)
        assert_close(result.reshape(expected.shape), expected)
    assert gpuyard_gpu.download(workspace + workspace_bytes, len(guard)) == guard


def test_the_workspace_also_suits_a_batch_that_needs_more_than_the_largest(
    gpuyard_gpu, create, tensor, example, assert_close
):
    # On an H100, cuFFT 12.0 wants 16 MiB for 64 such transforms, and nothing for 1024.
    size = 65_536
    plugin, guard = create(kind="r2c", sizes=[size]), b"\xa5" * 256
    workspace_bytes = plugin.get_workspace_size([tensor((1024, size), least=(1, size))], [])
    workspace = gpuyard_gpu.upload(bytes(workspace_bytes) + guard)
    given, expected = example("R2C", np.float32, (size,), [67])
    source, target = gpuyard_gpu.upload(given.tobytes()), gpuyard_gpu.alloc(4 * expected.size)
    plugin.enqueue([tensor(given.shape).desc], [], [source], [target], workspace, 0)
    result = np.frombuffer(gpuyard_gpu.download(target, 4 * expected.size), np.float32)
    assert_close(result.reshape(expected.shape), expected)
    assert gpuyard_gpu.download(workspace + workspace_bytes, len(guard)) == guard
