import subprocess
import sys

import pytest
from support.gpus import fake_gpus

from gpuyard.testing.runner.devices import NoDevice, survey
from gpuyard.vendors.rocm import devices as rocm

SHOW = """
from gpuyard.testing.runner.devices import survey
devices, reason = survey("cuda")
print(reason or "; ".join(f"{d} {d.selection['CUDA_VISIBLE_DEVICES']}" for d in devices))
"""


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, "Fake 0 (sm_90, driver 12.8) 0; Fake 1 (sm_120, driver 12.8) 1"),
        ("1", "Fake 1 (sm_120, driver 12.8) 1"),
        ("1,7,0", "Fake 1 (sm_120, driver 12.8) 1"),
        ("", 'no NVIDIA GPU with CUDA_VISIBLE_DEVICES="": cuInit gave CUDA_ERROR_NO_DEVICE (100)'),
    ],
)
@pytest.mark.slow
def test_nvidia_gpus_come_from_the_driver(tmp_path_factory, visible, expected):
    env = fake_gpus(tmp_path_factory, "90,120", 12080)
    env |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    shown = subprocess.check_output([sys.executable, "-c", SHOW], env=env, text=True)
    assert shown.strip() == expected


def test_a_cpu_build_has_no_devices():
    assert survey("cpu") == ([], "a cpu build uses no GPU")


@pytest.fixture
def machine(repo, monkeypatch):
    """A CPU node, two GPUs, and a third whose render node this container was not given."""
    for name in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("HSA_OVERRIDE_GFX_VERSION", raising=False)
    nodes = {0: (0, 0), 2: (90010, 128), 3: (110000, 130), 10: (100300, 129)}
    return repo.write(
        {
            f"sys/class/kfd/kfd/topology/nodes/{node}/properties": (
                f"gfx_target_version {target}\ndrm_render_minor {minor}\nunique_id {node}\n"
            )
            for node, (target, minor) in nodes.items()
        }
        | dict.fromkeys(["dev/kfd", "dev/dri/renderD128", "dev/dri/renderD129"], "")
        | {"sys/class/drm/renderD128/device/product_name": "MI210\n"}
        | {"sys/module/amdgpu/version": "6.8.5\n"}
    )


def test_amd_gpus_come_from_the_kernel_topology(machine):
    assert list(map(str, rocm.devices(machine))) == [
        "MI210 (gfx90a, driver 6.8.5)",
        "AMD gfx1030 (gfx1030, driver 6.8.5)",
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "1"}, [("gfx1030", "1")]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [("gfx1030", "1")]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, [("gfx90a", "0")]),
        ({"ROCR_VISIBLE_DEVICES": "1"}, [("gfx1030", "0")]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000000a"}, [("gfx1030", "0")]),
        ({"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "1"}, [("gfx90a", "1")]),
        ({"HIP_VISIBLE_DEVICES": "0,5,1"}, [("gfx90a", "0")]),
        ({"HIP_VISIBLE_DEVICES": "0", "HSA_OVERRIDE_GFX_VERSION": "9.0.8"}, [("gfx908", "0")]),
    ],
)
def test_amd_visibility_variables_are_honoured(machine, monkeypatch, settings, expected):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    found = [(str(d.arch), d.selection["HIP_VISIBLE_DEVICES"]) for d in rocm.devices(machine)]
    assert found == expected


def test_hidden_amd_gpus_are_blamed_on_the_variable(machine, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    with pytest.raises(NoDevice, match='HIP_VISIBLE_DEVICES="-1"'):
        rocm.devices(machine)


def test_a_missing_amd_driver_is_named(tmp_path):
    with pytest.raises(NoDevice, match="/dev/kfd does not exist"):
        rocm.devices(tmp_path)
