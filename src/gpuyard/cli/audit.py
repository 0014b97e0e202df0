"""The `audit` command."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.audit.binary import Binary
from gpuyard.audit.changes import Change, compare
from gpuyard.audit.contents import Contents, read_contents
from gpuyard.audit.coverage import Answer, judge_binaries
from gpuyard.audit.inventory import RESOURCES, Kernel
from gpuyard.audit.verdict import Image
from gpuyard.cli.terminal import format_size, show_json, show_table
from gpuyard.errors import ConfigError
from gpuyard.flags import Arguments
from gpuyard.model.archs import parse_arch, sort_archs
from gpuyard.model.versions import format_version

Judged = Sequence[tuple[Binary, Answer | None]]


def audit(args: Arguments) -> None:
    if args.driver is not None and args.gpu is None:
        raise ConfigError("--driver says nothing without a GPU", "add --gpu, such as --gpu sm_90")
    if args.against == "":
        raise ConfigError("--against is empty", "name the older file, wheel or folder")
    target = None if args.gpu is None else parse_arch(args.gpu)
    root = Path(args.file)
    contents = read_contents(root, kernels=args.kernels or args.against is not None)
    binaries, changes = contents.binaries, None
    if args.against:
        old = read_contents(Path(args.against), kernels=True)
        changes = compare(old.binaries, Path(args.against), binaries, root)
    overall = judge_binaries(binaries, target, args.driver) if target else None
    each = [(b, judge_binaries([b], target, args.driver) if target else None) for b in binaries]
    if args.json:
        show_json(_document(each, overall, args.kernels, changes) | _skipped_document(contents))
    else:
        _show_contents(root, each, overall)
        for path, reason in contents.skipped.items():
            print(_printable(f"skipped {path}: {reason}"))
        if args.kernels:
            _show_kernels(root, binaries)
        if changes is not None:
            _show_changes(changes)
        if overall:
            _show_verdicts(each, overall)
    if (overall and not overall.runs) or any(change.loss for change in changes or ()):
        raise SystemExit(1)


def _document(
    judged: Judged, overall: Answer | None, kernels: bool, changes: Sequence[Change] | None
) -> dict[str, object]:
    archs = sort_archs(arch for binary, _ in judged for arch in binary.archs)
    files = [_file_document(binary, found) for binary, found in judged]
    document = {"archs": list(map(str, archs)), **_verdict_document(overall), "files": files}
    if kernels:
        lists = [[kernel.document() for kernel in binary.kernels] for binary, _ in judged]
        for file, listed in zip(files, lists, strict=True):
            file["kernels"] = listed
        document["kernels"] = [kernel for listed in lists for kernel in listed]
    if changes is not None:
        document["changes"] = [replace(it, file=_printable(it.file)) for it in changes]
    return document


def _skipped_document(contents: Contents) -> dict[str, object]:
    skipped = contents.skipped.items()
    return {"skipped": [{"path": _printable(path), "reason": why} for path, why in skipped]}


def _show_contents(root: Path, judged: Judged, overall: Answer | None) -> None:
    coded = [(binary, found) for binary, found in judged if binary.has_device_code]
    if not coded:
        print(f"{_printable(root)}: no device code")
    elif coded[0][0].path == root:
        _show_images(coded[0][0])
    else:
        show_table(
            ["file", "device code", *(["runs"] if overall else []), "architectures"],
            (_file_row(root, binary, found) for binary, found in coded),
        )
    for binary, _ in coded:
        for what in binary.unreadable:
            print(_printable(f"{binary.path.name} has {what}, which gpuyard cannot read"))
    hosts = [binary for binary, _ in judged if binary.machine]
    for machine in sorted({binary.machine for binary in hosts}):
        floors = sorted(pair for b in hosts if b.machine == machine for pair in b.floors.items())
        needs = ", ".join(f"{name}_{format_version(v)}" for name, v in dict(floors).items())
        print(f"host: {machine}" + (f", needs {needs}" if needs else ""))


def _show_verdicts(judged: Judged, overall: Answer) -> None:
    print()
    coded = [(binary, found) for binary, found in judged if binary.has_device_code]
    for binary, found in coded if len(coded) > 1 else []:
        if found and not (binary.bare and found.runs):
            print(_printable(f"{binary.path.name}: {found.reason}"))
    label = "cannot run" if overall.verdict == "no" else overall.verdict
    print(f"{label}: {_printable(overall.reason)}")


def _show_kernels(root: Path, binaries: Sequence[Binary]) -> None:
    listed = [binary for binary in binaries if binary.kernels]
    for binary in listed:
        print("" if binary.path == root else f"\n{_printable(os.path.relpath(binary.path, root))}")
        header = ["architecture", "registers", "stack", "shared", "code", "kernel"]
        show_table(header, map(_kernel_row, binary.kernels))
    if not listed:
        print("\nno kernels in machine code")


def _kernel_row(kernel: Kernel) -> list[object]:
    amounts = (_amount(getattr(kernel, resource)) for resource in RESOURCES)
    return [kernel.arch, *amounts, _printable(kernel.name)]


def _show_changes(changes: Sequence[Change]) -> None:
    print()
    for change in changes:
        text = change.what
        if change.what in RESOURCES:
            text = f"{change.what.replace('_', ' ')} {_amount(change.old)} -> {_amount(change.new)}"
        place = " ".join(filter(None, [change.file, change.arch, change.kernel]))
        print(_printable(f"{'LOSS' if change.loss else '    '}  {place}: {text}"))
    print(f"changes: {len(changes)}, losses: {sum(change.loss for change in changes)}")


def _amount(value: int | None) -> str:
    return "dynamic" if value is None else str(value)


def _show_images(binary: Binary) -> None:
    rows = [[i.arch, format_size(i.size), _toolkit(i) or "-"] for i in binary.images]
    rows += [
        [f"{i.arch} (as data)", format_size(i.size), _toolkit(i) or "-"] for i in binary.embedded
    ]
    rows += [[name, "-", "-"] for name in binary.intermediate]
    rows += [["unknown", "-", "-"]] if binary.unreadable else []
    show_table(["architecture", "size", "toolkit"], rows)


def _file_row(root: Path, binary: Binary, found: Answer | None) -> list[str]:
    embedded = " ".join(map(str, sort_archs(image.arch for image in binary.embedded)))
    as_data = [f"(as data: {embedded})"] if embedded else []
    unknown = ["unknown"] if binary.unreadable else []
    return [
        _printable(os.path.relpath(binary.path, root)),
        format_size(sum(image.size for image in binary.images + binary.embedded)),
        *(["yes" if found.runs else found.verdict] if found else []),
        " ".join([*map(str, binary.archs), *binary.intermediate, *as_data, *unknown]),
    ]


def _file_document(binary: Binary, found: Answer | None) -> dict[str, object]:
    return {
        "path": _printable(binary.path),
        "archs": list(map(str, binary.archs)),
        "images": list(map(_image_document, binary.images)),
        "embedded": list(map(_image_document, binary.embedded)),
        "intermediate": binary.intermediate,
        "unreadable": list(binary.unreadable),
        "machine": binary.machine or None,
        "floors": {name: format_version(version) for name, version in binary.floors.items()},
        "needed": binary.needed,
        "soname": binary.soname,
        "runpath": binary.runpath,
        **_verdict_document(found),
    }


def _verdict_document(found: Answer | None) -> dict[str, object]:
    if not found:
        return {}
    return {"verdict": found.verdict, "runs": found.runs, "reason": _printable(found.reason)}


def _image_document(image: Image) -> dict[str, object]:
    return {"arch": str(image.arch), "size": image.size, "toolkit": _toolkit(image)}


def _toolkit(image: Image) -> str | None:
    return format_version(image.toolkit) if image.toolkit else None


def _printable(text: object) -> str:
    """Names in a download may hold terminal escapes, or bytes that are not UTF-8."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
