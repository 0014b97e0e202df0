"""Compile CUDA by running nvcc's own steps, each through the cache, and join the results.

    for each architecture:  preprocess -> cicc -> ptxas -> fatbinary --+
                                            | the stub                 +-> the object
    for the host:           preprocess -> cudafe++ -> host compiler ---+

A step's key is its command line and the content of its inputs. The host compiler is given an empty
fat binary, so it need not wait for ptxas, and its key does not change with the architectures.

Line markers get the aliases of `Paths`, so that checkouts share the steps. Should an alias reach
the code, the source is compiled again with the real paths.
"""

import os
import re
import tempfile
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.build import Build, LauncherError, OnlyPartError
from gpuyard.cache.launcher.ccache import cached
from gpuyard.cache.launcher.command import Command, Result, run, split_folders
from gpuyard.cache.launcher.embed import with_fatbin
from gpuyard.cache.launcher.parallel import Job, side_by_side
from gpuyard.cache.launcher.paths import ALIAS_START, FOLDERS, STORE, Paths
from gpuyard.cache.launcher.search import asks_for_file_name
from gpuyard.cache.launcher.steps import digest, portable_text, require_space, stored
from gpuyard.cache.launcher.whole import compile_whole
from gpuyard.vendors.cuda.dryrun import (
    FATBIN,
    HOST_SOURCE,
    STUB,
    Plan,
    Slice,
    read_plan,
    value,
)

_ARCH_LIST = "__CUDA_ARCH_LIST__"
_FIRST_WITH_SEED = (12, 9)
# The module ID goes into the names of all that is private to a source. It is made of the source's
# path and its first external name; or if there is none, of the time and the process ID.
_RANDOM_ID = re.compile(r"(?<=_)[0-9a-f]{8}_\d+$")
_RELATIVE_MARKER = re.compile(rb'\n# \d+ "[^/<]')


class _AliasInCodeError(Exception):
    """The code can tell that it was compiled under another name."""


class _StepError(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


def compile_sliced(build: Build, command: Command) -> Result:
    try:
        return _compile(build, command, real_paths=command.records_paths)
    except _AliasInCodeError:
        return _compile(build, command, real_paths=True)


def _compile(build: Build, command: Command, *, real_paths: bool) -> Result:
    with tempfile.TemporaryDirectory(dir=build.folder) as folder:
        dry_run = run([*command.argv(depfile=False), "--dryrun"], os.environ | {"TMPDIR": folder})
        if dry_run.code:
            return dry_run
        output = os.fsdecode(dry_run.messages)
        plan = read_plan(output, command, Path(folder))
        if not plan:
            return compile_whole(Paths(build), command, command.argv())
        result = _Unit(build, command, plan, Path(folder), real_paths).compile()
    result.messages = os.fsencode(re.sub(r"(?m)^#\$ .*\n", "", output)) + result.messages
    return result


class _Unit:
    """The compilation of one source."""

    def __init__(
        self, build: Build, command: Command, plan: Plan, folder: Path, real_paths: bool
    ) -> None:
        self._build, self._command, self._plan, self._folder = build, command, plan, folder
        self._paths, self._real_paths = Paths(build), real_paths
        self._seed = digest(self._paths.object_name(command))[:8]
        self._has_seed = plan.release >= _FIRST_WITH_SEED
        self._given_id = ""
        self._translated_with: str | None = None  # the `_given_id` that suits the host's source
        self._slices = [s for at, s in enumerate(plan.slices) if build.owns(command.source, at)]
        self._results: dict[str, Result] = {}  # by the step's command line
        self._texts: dict[str, str] = {}  # the digest of each preprocessed file

    def compile(self) -> Result:
        plan = self._plan
        if not self._slices:
            raise OnlyPartError
        try:
            # With a seed, each front end can work out the module ID, and none waits for another.
            if self._has_seed:
                self._compile_parts()
            if not self._has_seed or len({p.read_text() for p in self._folder.glob("*.id")}) > 1:
                self._settle_module_id()
                self._compile_parts()
            folders = set() if self._build.shard else self._named_folders()
            for each in self._slices:
                hit = all(self._result(step).hit for step in [each.cicc, *each.ptxas])
                self._build.record("slice-hit" if hit else "slice-miss")
            if self._build.shard:
                raise OnlyPartError
            self._join()
        except _StepError as error:
            return error.result
        steps = [plan.preprocess, plan.cudafe]
        steps += [step for s in plan.slices for step in (s.preprocess, s.cicc, *s.ptxas)]
        steps += [plan.fatbinary, plan.compile]
        result = Result(0, b"".join(self._result(step).messages for step in steps))
        result.folders = folders
        return result

    def _named_folders(self) -> set[str]:
        """Return the folders that the object depends on."""
        if self._real_paths:
            return set(FOLDERS)
        code = (self._folder / "host.o").read_bytes()
        for each in self._slices:
            code += _device_data(each.cicc)
        observed = ALIAS_START.encode() in code or asks_for_file_name(self._headers())
        if observed and not self._paths.macro_maps():  # what is shipped may name no real folder
            raise _AliasInCodeError
        texts = [self._plan.preprocess, *(each.preprocess for each in self._slices)]
        in_text = {alias for step in texts for alias in self._result(step).folders}
        return self._paths.named_in_code(code) | (in_text - {STORE})

    def _headers(self) -> list[str]:
        lists = [depfile.read(f"{text}.d") for text in sorted(self._texts)]
        return [self._paths.portable(name) for names in lists for name in names]

    def _spelled(self, step: list[str]) -> list[str]:
        """Give a tool the source's name as the line markers have it."""
        source = self._command.source
        name = source if self._real_paths else self._paths.portable(source)
        return [word.replace(source, name) for word in step]

    def _settle_module_id(self) -> None:
        """Have cudafe++ choose it for all, as nvcc does."""
        self._translate_host()
        chosen = (self._folder / "host.id").read_text()
        self._given_id = _RANDOM_ID.sub(self._seed, chosen)
        if self._given_id == chosen:
            self._translated_with = chosen
        self._translate_host()

    def _compile_parts(self) -> None:
        """Go stage by stage, so that the short steps come last and keep every job slot busy."""
        plan = self._plan
        stages: list[list[Job]] = [[], [], []]
        after: dict[Job, list[Job]] = {}

        def chain(*steps: Callable[[], object]) -> list[Job]:
            jobs: list[Job] = [partial(_outcome, step) for step in steps]
            for at, job in enumerate(jobs):
                stages[at].append(job)
                after[job] = jobs[:at]
            return jobs

        for each in reversed(self._slices):
            _, translated, _ = chain(
                partial(self._text_digest, each.preprocess),
                partial(self._translate_device, each),
                partial(self._assemble, each),
            )
            if each is plan.leading:  # the host half needs its stub, and so goes with it
                *_, compiled = chain(
                    partial(self._text_digest, plan.preprocess),
                    self._translate_host,
                    self._compile_host,
                )
                after[compiled].append(translated)
        results = side_by_side([job for stage in stages for job in stage], after)
        if failed := [result for result in results if result.code]:
            raise _StepError(failed[0])

    def _translate_device(self, each: Slice) -> None:
        flags = ("-o", "-olto", "--stub_file_name")
        outputs = [value(each.cicc, flag) for flag in flags if flag in each.cicc]
        self._front_end(each.cicc, each.preprocess, outputs)

    def _assemble(self, each: Slice) -> None:
        ptx = Path(value(each.cicc, "-o"))
        for ptxas in each.ptxas:
            # A step that only checks the PTX still needs a file to be stored by.
            cubin = Path(value(ptxas, "-o")) if "-o" in ptxas else ptx.with_suffix(".checked")
            cubin.touch()
            self._step(ptxas, ptxas, [ptx.read_bytes()], [cubin])

    def _translate_host(self) -> None:
        if self._translated_with != self._given_id:
            plan = self._plan
            self._front_end(plan.cudafe, plan.preprocess, [f"{self._folder}/{HOST_SOURCE}"])
            self._translated_with = self._given_id

    def _front_end(self, step: list[str], preprocess: list[str], outputs: list[str]) -> None:
        """Run cicc or cudafe++."""
        argv = self._spelled(step)
        files = [*map(Path, outputs), Path(value(step, "--module_id_file_name"))]
        if not self._real_paths:
            at = argv.index("--orig_src_path_name") + 1
            argv[at] = self._paths.portable(argv[at])
        if self._has_seed and "--frandom-seed" not in argv:
            argv[1:1] = ["--frandom-seed", str(int(self._seed, 16) >> 1)]
        if self._given_id:
            files[-1].write_text(self._given_id)
        else:
            argv.insert(1, "--gen_module_id_file")
        text = self._text_digest(preprocess)

        def make() -> Result:
            # The digest may have come from the cache, and the text is needed after all.
            if not Path(preprocess[-1]).exists() and self._preprocess(preprocess)[1] != text:
                raise LauncherError("a header changed during the build")
            result = self._run(argv)
            if not result.code and (stub := Path(value(step, "--stub_file_name"))) in files:
                stub.write_bytes(stub.read_bytes().replace(bytes(stub), STUB.encode()))
            return result

        self._step(step, argv, [text, self._given_id], files, make)

    def _text_digest(self, step: list[str]) -> str:
        """Get the digest of the preprocessed text; if no file has changed, without making it."""
        text = step[-1]
        if text in self._texts:
            return self._texts[text]
        defined = f"-D{_ARCH_LIST}="
        macros = {_ARCH_LIST: " ".join(word for word in step if word.startswith(defined))}
        flags = [word for word in step[1:-3] if word != "-E" and not word.startswith(defined)]
        files = {"-c": step[-3], "-o": f"{text}.digest", "-MF": f"{text}.d", "-MT": "part"}
        command, salt = Command(step[0], flags, files), "real paths" * self._real_paths

        def make() -> Result:
            result, made = self._preprocess(step)
            Path(files["-o"]).write_text(made)
            return result

        self._keep(step, cached(self._build, command, make, salt=salt, macros=macros))
        return self._texts.setdefault(text, Path(files["-o"]).read_text())

    def _preprocess(self, step: list[str]) -> tuple[Result, str]:
        text = Path(step[-1])
        listing = ["-MD", "-MT", "part", "-MF", f"{text}.d"]
        result = self._run([*step, *listing, *self._paths.macro_maps()])
        if result.code:
            return result, ""
        require_space(self._folder)
        content = text.read_bytes()
        if self._real_paths:
            # GCC names the build folder in the second line, and nothing depends on it.
            content = re.sub(rb'\n# \d+ "[^\n]*//"(?=\n)', b"", content, count=1)
            result.folders = set(FOLDERS)
        else:
            content = portable_text(self._paths, content)
            result.folders = self._paths.named_in_text(content)
        text.write_bytes(content)
        is_relative = self._real_paths and _RELATIVE_MARKER.search(content)
        return result, digest(content, self._paths.cwd if is_relative else "")

    def _compile_host(self) -> None:
        plan, folder = self._plan, self._folder
        (folder / STUB).write_bytes(Path(value(plan.leading.cicc, "--stub_file_name")).read_bytes())
        (folder / FATBIN).write_bytes(self._empty_fatbin())
        # The rest is preprocessed already, so macros and include folders reach only the stub.
        flags = [*plan.compile[1:-3], *self._paths.macro_maps()]
        stub = self._run([plan.compile[0], *flags, "-E", "-P", "-w", f"{folder}/{STUB}"])
        self._keep(plan.compile, stub)
        key = [w for w in split_folders(plan.compile[:-3])[1] if not w.startswith("-D__CUDA_ARCH")]
        inputs = [stub.messages, (folder / STUB).read_bytes(), (folder / HOST_SOURCE).read_bytes()]
        argv = [plan.compile[0], *flags, plan.compile[-3], "-o", f"{folder}/host.o"]
        self._step(plan.compile, key, inputs, [folder / "host.o"], partial(self._run, argv))
        self._build.record("host-hit" if self._result(plan.compile).hit else "host-miss")

    def _empty_fatbin(self) -> bytes:
        """Have fatbinary write its C source for no images, and take out what data there is."""
        path = self._folder / "empty.fatbin.c"
        flags = [w for w in self._plan.fatbinary if not w.startswith(("--image", "--embedded"))]
        self._keep(self._plan.fatbinary, self._run([*flags, f"--embedded-fatbin={path}"]))
        return _split_fatbin(path.read_bytes())[0]

    def _join(self) -> None:
        plan, folder, command = self._plan, self._folder, self._command
        assumed = (folder / FATBIN).read_bytes()
        self._keep(plan.fatbinary, self._run(self._spelled(plan.fatbinary)))
        require_space(folder)
        empty, section, data = _split_fatbin((folder / FATBIN).read_bytes())
        joined = with_fatbin(folder / "host.o", section, data)
        if empty != assumed or not joined:
            raise LauncherError("the fat binary does not fit the host's object")
        Path(command.output).write_bytes(joined)
        depfile.write(command.depfile, command.target, self._headers())

    def _step(
        self,
        step: list[str],
        key: list[str],
        inputs: Sequence[str | bytes],
        outputs: list[Path],
        make: Callable[[], Result] | None = None,
    ) -> None:
        words = [word.replace(str(self._folder), "") for word in key]
        if self._real_paths and (step is self._plan.compile or "-g" in step):
            inputs = [*inputs, self._paths.cwd]  # debug information names it
        named = digest(*(self._paths.portable_messages(os.fsencode(w)) for w in words), *inputs)
        self._keep(step, stored(self._build, named, outputs, make or partial(self._run, step)))

    def _run(self, argv: list[str]) -> Result:
        result = run(argv, self._plan.env)
        messages = result.messages.replace(os.fsencode(f"{self._folder}/"), b"")
        return Result(result.code, self._paths.portable_messages(messages))

    def _keep(self, step: list[str], result: Result) -> None:
        self._results[str(step)] = result
        if result.code:
            raise _StepError(result)

    def _result(self, step: list[str]) -> Result:
        return self._results[str(step)]


def _outcome(job: Callable[[], object]) -> Result:
    try:
        job()
    except _StepError as error:
        return error.result
    return Result(0)


def _device_data(cicc: list[str]) -> bytes:
    """Return a slice's PTX, and the bytes of its strings, which it writes in decimal."""
    ptx = Path(value(cicc, "-o")).read_bytes()
    arrays = re.findall(rb"\.[bus]8 [^\n=]*= \{([\d, ]+)\}", ptx)
    words = re.findall(rb"\b\d{18,19}\b", ptx)  # eight letters, moved as one number
    strings = [bytes(int(number) % 256 for number in each.split(b",")) for each in arrays]
    return b"".join([ptx, *strings, *(int(word).to_bytes(8, "little") for word in words)])


def _split_fatbin(source: bytes) -> tuple[bytes, str, bytes]:
    """Return fatbinary's C source without the data, the section that holds them, and the data."""
    head, label, rest = source.partition(b'"fatbinData:\\n"\n')
    quads, text, tail = rest.partition(b'".text')
    section = re.search(rb"\.section (\S+),", head)
    count = re.search(rb"fatbinData\[(\d+)\]", tail)
    digits = quads.replace(b".quad", b"").replace(b"0x", b"").translate(None, b'",\\n')
    if not (section and count and len(digits.translate(None, b" \n")) == 16 * int(count[1])):
        raise LauncherError("fatbinary's output is not the usual")
    data = array("Q", bytes.fromhex(digits.decode()))
    data.byteswap()
    empty = head + label + text + tail.replace(count[0], b"fatbinData[]")
    return empty, section[1].decode(), data.tobytes()
