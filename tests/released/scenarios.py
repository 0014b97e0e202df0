"""Use gpuyard as a script would, and yield one line for each thing that the script could rely on.

record.py runs these with the last release, and test_surface.py with the checkout.
"""

import json
import os
import re
import subprocess
import textwrap
from types import SimpleNamespace

from support.archives import archive, sha256
from support.file_server import FileServer
from support.gpus import fake_gpus
from support.projects import library
from support.recipes import LOGIN, conan_server, header_recipe

SDKS = {
    "mysdk": archive("tar.gz", {"top/include/mysdk.h": b"#define ANSWER 42\n"}),
    "testsdk": archive("tar.gz", {"top/answer.txt": b"42\n"}),
}
PROJECT = {
    "gpuyard.toml": """
        [backend.cpu]

        [package.core]
        libs = ["mysdk"]
        test_libs = ["testsdk"]

        [[include]]
        name = "pinned"
        headers = ["mysdk.h"]
        sdk = true
    """,
    "packages/core/core.cpp": "#include <mysdk.h>\nint answer() { return ANSWER; }\n",
    "packages/core/extra.txt": "",
    "packages/core/CMakeLists.txt": r"""
        cmake_minimum_required(VERSION 3.25)
        project(core LANGUAGES CXX)
        find_package(mysdk REQUIRED)
        add_library(core SHARED core.cpp)
        target_link_libraries(core PRIVATE mysdk::mysdk)
        set_target_properties(core PROPERTIES INSTALL_RPATH "")
        install(TARGETS core)
        install(FILES extra.txt DESTINATION share)
        enable_testing()
        add_test(NAME reads COMMAND /bin/sh -c [[test -z "$FAIL" && IFS=: &&
          for d in $PYTHONPATH
          do cat "$d/answer.txt"
          done | grep -q 42 &&
          test -f "$GPUYARD_PREFIX/lib/libcore.so" && test "$GPUYARD_VENDOR" = cpu]])
    """,
}
_PIPELINES = """
    setup = ["true"]
    prefix = "uv run"
    checks = ["true"]
    ignore = ["*.md"]
    pull_request = { cpu = "" }
    gpu_runners = { cuda = ["gpu"] }
    github = { file = "hub.yml", cpu_runner = ["a"], python = "3.12", nightly = "0 0 * * *", branch = "b" }
    gitlab = { file = "lab.yml", cpu_runner = ["a"], image = "debian" }
"""  # noqa: E501
_FLAGS = """
from gpuyard.tasks import namespace
for task in namespace.to_contexts():
    print(f"command {task.name}")
    print(f"command {task.name}: positional", *(each.name for each in task.positional_args))
    for flag, each in task.flags.items():
        print(f"command {task.name}: {flag} {each.kind.__name__}")
"""


class Checkout:
    """A directory in which `python -m gpuyard` runs, with a store of its own."""

    def __init__(self, python, directory):
        self.python, self.root, self.home = python, directory / "repo", directory / "home"
        self.root.mkdir(parents=True, exist_ok=True)
        self.env = {"GPUYARD_HOME": self.home, "no_proxy": "127.0.0.1", "CI": ""}

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def start(self, *arguments, code=0, **env):
        done = subprocess.run(
            [self.python, *arguments],
            cwd=self.root,
            env=os.environ | {name: str(value) for name, value in (self.env | env).items()},
            capture_output=True,
            text=True,
        )
        assert code in (None, done.returncode), (arguments, done.stdout + done.stderr)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def gpuyard(self, line, **options):
        return self.start("-m", "gpuyard", *line.split(), **options)

    def json(self, line, **options):
        return json.loads(self.gpuyard(f"{line} --json", **options).stdout)

    def fields(self, line, **options):
        return _fields(self.json(line, **options), f"{line} --json: ")

    def exit_code(self, case, line, **env):
        return f"exit {self.gpuyard(line, code=None, **env).returncode}: {case}"

    def lock_sdks(self):
        with FileServer() as server:
            for name, body in SDKS.items():
                url = server.serve(f"/{name}.tar.gz", body)
                self.gpuyard(f"lock {name} 1.0 --url {url} --strip-prefix top --license MIT")

    def mirror(self):
        """Write the SDKs' archives to a directory, and return it."""
        directory = self.root.parent / "mirror"
        directory.mkdir(exist_ok=True)
        for body in SDKS.values():
            (directory / sha256(body)).write_bytes(body)
        return directory


def _fields(value, path):
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _fields(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _fields(each, f"{path}[]")
    yield path
    if value is not None:
        yield f"{path} is {type(value).__name__.replace('float', 'int').replace('int', 'number')}"


def _config_keys(node, definitions, path):
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    for choice in node.get("anyOf", ()):
        yield from _config_keys(choice, definitions, path)
    for key, each in node.get("properties", {}).items():
        yield from _config_keys(each, definitions, f"{path}.{key}")
    for kind, suffix in (("additionalProperties", ".*"), ("items", "[]")):
        if isinstance(node.get(kind), dict):
            yield from _config_keys(node[kind], definitions, path + suffix)
    if "type" in node:
        yield f"{path} takes {node['type']}"


def names(checkout):
    """List commands, flags, config keys and sessions."""
    yield from checkout.start("-c", _FLAGS).stdout.splitlines()
    for flag in ("--help", "--list", "--version", "--print-completion-script bash"):
        yield checkout.exit_code(flag, flag)
    schema = json.loads(checkout.gpuyard("schema").stdout)
    yield from _config_keys(schema, schema["$defs"], "gpuyard.toml: ")
    checkout.write(
        {
            "gpuyard.toml": '[backend.cpu]\n[backend."cuda-13.2"]\n[backend."rocm-5.7"]\n'
            '[backend."cuda-12.9"]\ndefault = false\n[package.core]',
            **library("core"),
            "noxfile.py": "from gpuyard.sessions import add_sessions\nadd_sessions(command=['x'])",
            "tasks.py": "from gpuyard.tasks import namespace",
            "ci/pipelines.toml": _PIPELINES,
        }
    )
    for session in json.loads(checkout.start("-m", "nox", "--list", "--json").stdout):
        yield f"default session {session['session']}, tags {session['tags']}"
    for session in re.findall(r"^[*-] (\S+)", checkout.start("-m", "nox", "-l").stdout, re.M):
        yield f"session {session}"
    for cell in json.loads(checkout.start("-m", "invoke", "matrix", "--json").stdout)["cells"]:
        yield f"cell {cell['name']}"
    yield from checkout.fields("matrix --pull-request")
    yield checkout.exit_code("a stale pipeline", "ci github --check")
    for provider in ("github", "gitlab"):
        yield checkout.exit_code(f"{provider}, with every pipelines.toml key", f"ci {provider}")
    for sdk in ("cuda-13.2", "rocm-5.7", "tensorrt-rtx --cuda 13.1"):
        yield from checkout.fields(f"sdk-info {sdk}")
    listed = checkout.start("-m", "pytest", "--markers").stdout
    yield from (f"marker {name}" for name in re.findall(r"mark\.((?:gpu|vendor)\(.*?\))", listed))
    listed = checkout.start("-m", "pytest", "--fixtures").stdout
    yield from (f"fixture {name}" for name in re.findall(r"^gpuyard_\w+", listed, re.M))


def store(checkout):
    """Fetch and look after SDKs, and set the variables that steer that."""
    checkout.write(PROJECT)
    yield checkout.exit_code("an unknown library", "matrix")
    checkout.lock_sdks()
    mirror = checkout.mirror()
    yield checkout.exit_code("an unknown flag", "matrix --no-such-flag")
    yield checkout.exit_code("an unknown backend", "build metal-1.0")
    other = {"GPUYARD_HOME": checkout.home.with_name("other home"), "GPUYARD_OFFLINE": 1}
    yield checkout.exit_code("GPUYARD_OFFLINE, with an empty store", "fetch-sdks", **other)
    other["GPUYARD_MIRROR_ARCHIVES"] = mirror
    path = checkout.json("fetch-sdks", **other)["sdks"][0]["path"]
    yield f"a mirror fills GPUYARD_HOME/{os.path.relpath(path, other['GPUYARD_HOME'])}"
    other |= {"GPUYARD_HOME": "", "XDG_CACHE_HOME": checkout.home.with_name("xdg")}
    path = checkout.json("fetch-sdks", **other)["sdks"][0]["path"]
    yield f"the default store is XDG_CACHE_HOME/{os.path.relpath(path, other['XDG_CACHE_HOME'])}"
    with FileServer() as server:
        for kind, file in (
            ("pypi", "a-1-py3-none-any.whl"),
            ("conda", "a.conda"),
            ("debian", "a.deb"),
        ):
            registry = f'{{ kind = "{kind}", package = "a", file = "{file}" }}'
            row = (
                f'[[sdk]]\nname = "a"\nversion = "1"\nsha256 = "{"0" * 64}"\nregistry = {registry}'
            )
            checkout.write({"gpuyard.toml": row})
            keys = ("pypi", "conda", "debian", "debian_snapshot")
            mirrors = {f"GPUYARD_MIRROR_{key.upper()}": f"{server.url}/{key}" for key in keys}
            yield checkout.exit_code(f"a file that {kind} lacks", "fetch-sdks", **mirrors)
        yield from (
            f"GPUYARD_MIRROR_{p.split('/')[1].upper()} is asked" for p, _ in server.requests
        )
    checkout.write(PROJECT)
    checkout.env["GPUYARD_MIRROR_ARCHIVES"] = mirror
    for line in ("fetch-sdks --tests", "sdk-info mysdk", "mirror copy", "gc --dry-run"):
        yield from checkout.fields(line)
    next(checkout.home.glob("trees/*/answer.txt")).write_text("43\n")
    yield from checkout.fields("verify-sdks", code=3)
    yield from checkout.fields("verify-sdks --repair")


def cpu_build(checkout):
    """Build, check, test, bundle and report a C++ package."""
    checkout.write(PROJECT)
    checkout.lock_sdks()
    checkout.env["GPUYARD_MIRROR_ARCHIVES"] = checkout.mirror()
    for line in ("build cpu", "env cpu", "check-includes cpu", "test cpu", "sbom cpu", "report"):
        yield from checkout.fields(line)
    yield from checkout.fields("doctor", code=None)
    yield from checkout.fields("bundle cpu --output t.pyz")
    usage = checkout.start("t.pyz", "--help").stdout
    yield from (f"bundle flag {flag}" for flag in re.findall(r"--[a-z-]+", usage))
    yield from ["bundle flag --help"] if usage.startswith("usage:") else []
    yield from _fields(json.loads(checkout.start("t.pyz", "--json").stdout), "a bundle's --json: ")
    yield checkout.exit_code("a failed test", "test cpu", FAIL=1)
    yield checkout.exit_code("a bad GPUYARD_CACHE_REMOTE", "build cpu", GPUYARD_CACHE_REMOTE="x:")
    yield checkout.exit_code("an unreadable binary", "audit gpuyard.toml")
    config = (checkout.root / "gpuyard.toml").read_text()
    checkout.write({"gpuyard.toml": config.replace("sdk = true", "only = []")})
    yield from checkout.fields("check-includes cpu", code=6)
    checkout.write({"packages/core/core.cpp": "no C++"})
    yield checkout.exit_code("a compiler error", "build cpu")
    checkout.write({"gpuyard.toml": config.replace("cpu]", 'cpu]\nhost_compiler = "no-such-c++"')})
    yield checkout.exit_code("a missing compiler", "build cpu")


def conan(checkout):
    """Build a recipe and publish it."""
    config = '[backend.cpu]\nneeds = ["lib"]'
    checkout.write({"gpuyard.toml": config, **header_recipe("lib", 'version = "1.0"')})
    yield from checkout.fields("build cpu")
    with conan_server(checkout.root.parent / "server") as url:
        yield from checkout.fields("publish cpu", GPUYARD_CONAN_REMOTE=url, **LOGIN)


def cuda_build(checkout):
    """Build a kernel with the real CUDA, in the real store, and test it on a stand-in driver."""
    del checkout.env["GPUYARD_HOME"]
    test = "enable_testing()\nadd_test(NAME passes COMMAND /bin/true)"
    checkout.write(
        {
            "gpuyard.toml": '[backend."cuda-13.2"]\narchs = "90+PTX"\n[package.kernel]',
            **library("kernel", language="CUDA", cmake=test),
        }
    )
    built = checkout.json("build cuda-13.2")
    yield from _fields(built, "build cuda-13.2 --json: ")
    audit = f"audit {os.path.relpath(built['prefix'], checkout.root)}/lib/libkernel.so"
    yield from checkout.fields(f"{audit} --gpu sm_90")
    yield checkout.exit_code("a file that cannot run on the GPU", f"{audit} --gpu sm_80")
    checkout.env |= fake_gpus(SimpleNamespace(getbasetemp=lambda: checkout.root.parent))
    yield checkout.exit_code("CI=true and no GPU", "test cuda-13.2", CI="true", FAKE_GPUS="")
    yield from checkout.fields("test cuda-13.2", FAKE_GPUS="90")
    for line in ("report", "env cuda-13.2", "fetch-sdks"):
        yield from checkout.fields(line)


SCENARIOS = [names, store, cpu_build, conan, cuda_build]
