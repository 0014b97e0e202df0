from dataclasses import replace
from pathlib import Path

import pytest
from conan.api.conan_api import ConanAPI
from conan.cli.cli import Cli
from support.recipes import header_recipe

from gpuyard.errors import ConfigError
from gpuyard.model.workspace import load_workspace
from gpuyard.toolchain.conan_profile import conan_profile
from gpuyard.toolchain.host import HostToolchain
from gpuyard.toolchain.protocol import Toolchain

HOST = HostToolchain(Path("/usr/bin/g++"), "gcc", (12, 2), (2, 36))
COMPILER = {"compiler": "gcc", "compiler.version": "12", "compiler.libcxx": "libstdc++11"}


def test_package_ids_follow_the_cell_and_toolkit_but_not_their_place(repo, tmp_path):
    repo.write({"gpuyard.toml": "", **header_recipe("lib", 'version = "1.0"')})
    workspace = load_workspace(repo.root)
    api = ConanAPI(str(tmp_path / "stock home"))
    Cli(api).add_commands()
    api.command.run(["export", str(repo.root / "third_party/lib"), "--no-remote"])

    def package_id(toolchain, folder="a"):
        profile = tmp_path / "profile"
        profile.write_text(conan_profile(workspace, toolchain, tmp_path / folder / "t.cmake"))
        command = ["graph", "info", "--requires=lib/1.0", f"--profile:all={profile}", "--no-remote"]
        return api.command.run(command)["graph"].nodes[1].package_id

    base = Toolchain(workspace.cell("cuda-13.2", "90"), HOST, {}, COMPILER, identity="13.2.1")
    others = [
        replace(base, identity="13.2.2"),
        replace(base, cell=workspace.cell("cuda-12.9", "90")),
        replace(base, cell=workspace.cell("cuda-13.2", "90+PTX")),
        replace(base, cell=workspace.cell("cuda-13.2", "90", "Debug")),
        replace(base, cell=workspace.cell("rocm-5.7", "gfx90a:xnack+")),
        replace(base, cell=workspace.cell("rocm-5.7", "gfx90a:xnack-")),
    ]
    assert len({package_id(toolchain) for toolchain in [base, *others]}) == 1 + len(others)
    moved = replace(base, bin_dirs=(tmp_path / "{% é",), env={"ROOT": "{# elsewhere"})
    assert package_id(moved, "{{ b") == package_id(base)


def test_an_option_cannot_add_lines_to_the_profile(repo, tmp_path):
    config = '[third_party.lib]\noptions.flavour = "a\\n[settings]"\n'
    repo.write({"gpuyard.toml": config, **header_recipe("lib")})
    workspace = load_workspace(repo.root)
    toolchain = Toolchain(workspace.cell("cpu"), HOST, {}, COMPILER, identity="")
    with pytest.raises(ConfigError, match="cannot be a Conan option"):
        conan_profile(workspace, toolchain, tmp_path / "toolchain.cmake")
