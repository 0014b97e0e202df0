from pathlib import Path

import pytest

from gpuyard.audit.binary import Binary
from gpuyard.audit.changes import compare
from gpuyard.audit.inventory import FatBinary, Kernel
from gpuyard.audit.verdict import Image
from gpuyard.model.archs import parse_arch


def binary(path, kernels):
    """`kernels` is written as "NAME:ARCH[:STACK] ...", where a stack of ? is dynamic."""
    rows = [(*word.split(":"), "0")[:3] for word in kernels.split()]
    found = tuple(
        Kernel(name, parse_arch(arch), 32, None if stack == "?" else int(stack), 0, 128, name)
        for name, arch, stack in rows
    )
    images = frozenset(Image(kernel.arch, 0) for kernel in found)
    return Binary(Path(path), tuple(images), fat_binaries={FatBinary(images): 1}, kernels=found)


def changes(old, new):
    before = [binary(f"old/{name}", kernels) for name, kernels in old.items()]
    after = [binary(f"new/{name}", kernels) for name, kernels in new.items()]
    return [
        " ".join(filter(None, ["!" * change.loss, change.what, change.kernel, change.arch]))
        for change in compare(before, Path("old"), after, Path("new"))
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a:80 a:90", "a:80 a:90", []),
        ("a:80 a:90", "a:90", ["! removed sm_80"]),
        ("a:80", "", ["! removed sm_80"]),
        ("a:80:8", "a:80:8 a:90:8", ["added sm_90"]),
        ("a:80", "a:80 a:90:8", ["! stack_bytes a sm_90", "added sm_90"]),
        ("a:80", "a:80:8", ["! stack_bytes a sm_80"]),
        ("a:80", "a:80:?", ["! stack_bytes a sm_80"]),
        ("a:80", "a:80 a:80:8", ["! stack_bytes a sm_80"]),
        ("a:80:8", "a:80:16", ["stack_bytes a sm_80"]),
        ("a:80 b:80", "a:80 c:80", ["removed b sm_80", "added c sm_80"]),
        ("a:80", "a:80 b:80:8", ["! stack_bytes b sm_80", "added b sm_80"]),
        ("a:80 a:90 b:80 b:90", "a:80 a:90 b:80", ["! removed b sm_90"]),
    ],
)
def test_what_counts_as_a_loss(old, new, expected):
    assert changes({"lib.so": old}, {"lib.so": new}) == expected


def test_files_are_matched_across_versions_and_renames():
    old = {"liba.so.1.0": "a:80 a:90", "x-1.0-py3.whl/b.so": "b:80 b:90", "c.so": "c:80"}
    new = {"liba.so.1.1": "a:80", "x-2.0-py3.whl/b.so": "b:80 b:90", "renamed.so": "c:80"}
    assert changes(old, new) == ["! removed sm_90"]
    assert changes({"a.so": "a:80", "b.so": "b:90"}, {"a.so": "a:80"}) == ["! removed sm_90"]


def test_code_that_cannot_be_read_is_not_passed():
    packed = Binary(Path("k.so"), (), unreadable={"something": ""})
    [change] = compare([packed], Path("k.so"), [], Path("new"))
    assert (change.what, change.loss) == ("unreadable", True)
