"""Parts of a config that apply to no backend are named."""

import pytest

from gpuyard.model.unused import unused_tables
from gpuyard.model.workspace import load_workspace

BACKENDS = '[backend."cuda-13.2"]\narchs = ["80", "90a"]\n'
INCLUDE = '[[include]]\nname = "r"\nheaders = ["a.h"]\nsdk = true\n'
DROPPED = '[package.a]\nbackend."cuda-12.9".options.X = 1'


def warnings(repo, text, backend=None):
    workspace = load_workspace(repo.write({"gpuyard.toml": BACKENDS + text}))
    return unused_tables(workspace, workspace.cells(backend) if backend else ())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (DROPPED, 'package.a.backend."cuda-12.9"'),
        ('[package.a]\nvendors = ["cpu", "CUDA-12.9"]', '"CUDA-12.9" in package.a.vendors'),
        ('[third_party.rocrand]\nbackend."rocm-5.7".version = "1"', "third_party.rocrand.backend"),
        (INCLUDE + 'vendors = ["cuda-12.9"]', 'include "r"'),
        ("[package.a]\narch.80.options.X = 1\narch.90.options.X = 2", "table for sm_90,"),
    ],
)
def test_what_applies_to_no_backend_is_named(repo, text, named):
    [warning] = warnings(repo, text)
    assert named in warning


@pytest.mark.parametrize(
    "text",
    [
        '[package.a]\nvendors = ["rocm", "cpu", "CUDA-13.2"]\nbackend.rocm.options.X = 1',
        "[package.a]\narch.80.options.X = 1\narch.gfx90a.options.X = 2",
        "[package.a]\narch.80.options.X = 1\narch.90a.options.X = 2\narch.100.options.X = 3",
    ],
)
def test_what_a_command_can_still_select_is_not(repo, text):
    assert not warnings(repo, text)


def test_a_backend_without_a_table_counts_while_it_is_built(repo):
    assert not warnings(repo, DROPPED, "cuda-12.9")
    assert warnings(repo, DROPPED, "cpu")


@pytest.mark.parametrize("command", ["matrix", "doctor"])
def test_commands_give_the_warning(repo, cli, command):
    repo.write({"gpuyard.toml": DROPPED})
    assert 'warning: gpuyard.toml: package.a.backend."cuda-12.9"' in cli(command).stderr
