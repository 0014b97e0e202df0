"""Judge whole files and sets of files, which hold many fat binaries."""

from collections.abc import Sequence

from gpuyard.audit.binary import Binary
from gpuyard.audit.inventory import sort_images
from gpuyard.audit.verdict import Verdict, verdict
from gpuyard.model.archs import Arch

# A library that keeps a kernel for each GPU looks just like one with a source built wrongly.
_BY_GPU = "is fine only if the program picks its kernels by GPU, as vendors' libraries do"


def binary_verdict(binary: Binary, gpu: Arch, driver: str | None) -> Verdict:
    return _pooled_verdict([binary], gpu, driver)


def joint_verdict(binaries: Sequence[Binary], gpu: Arch, driver: str | None) -> Verdict:
    """Require every library and program to run. Bare kernels are alternatives, judged as one."""
    coded = [binary for binary in binaries if binary.has_device_code]
    if len(binaries) == 1 or not coded:
        return _pooled_verdict(coded, gpu, driver)
    named = [(b.path.name, binary_verdict(b, gpu, driver)) for b in coded if not b.bare]
    if kernels := [binary for binary in coded if binary.bare]:
        name = kernels[0].path.name + (f" and {len(kernels) - 1} more" if kernels[1:] else "")
        named.append((name, _pooled_verdict(kernels, gpu, driver)))
    for runs, more in [(False, "cannot run either"), (None, "are unknown too")]:
        if failed := [(name, found) for name, found in named if found.runs is runs]:
            others = f" ({len(failed) - 1} more {more})" if failed[1:] else ""
            return Verdict(runs, f"{failed[0][0]}: {failed[0][1].reason}{others}")
    if len(named) == 1:
        return Verdict(True, f"{named[0][0]}: {named[0][1].reason}")
    return Verdict(True, f"every file with device code has some for {gpu}; see each file's reason")


def _pooled_verdict(binaries: Sequence[Binary], gpu: Arch, driver: str | None) -> Verdict:
    found = _readable_verdict(binaries, gpu, driver)
    if unreadable := sorted({what for binary in binaries for what in binary.unreadable}):
        return Verdict(None, f"it has {' and '.join(unreadable)}, which gpuyard cannot read")
    return found


def _readable_verdict(binaries: Sequence[Binary], gpu: Arch, driver: str | None) -> Verdict:
    lists = [
        (sort_images(fat_binary.images), count)
        for binary in binaries
        for fat_binary, count in binary.fat_binaries.items()
    ]
    images = [image for choices, _ in lists for image in choices]
    embedded = [image for binary in binaries for image in binary.embedded]
    intermediate = sorted({name for binary in binaries for name in binary.intermediate})
    found = verdict(images, gpu, driver)
    if embedded and not (images and found.runs):
        found = verdict(images + embedded, gpu, driver)
        caveat = f"; but that code is kept as data, which {_BY_GPU}" if found.runs else ""
        return Verdict(found.runs, found.reason + caveat)
    if intermediate and not images:
        listed = ", ".join(intermediate)
        return Verdict(False, f"it holds only intermediate code ({listed}); link it for {gpu}")
    if not images and any(binary.images for binary in binaries):
        return Verdict(True, "its fat binaries hold no kernels")
    total = sum(count for _, count in lists)
    usable = sum(n for choices, n in lists if choices and verdict(choices, gpu, driver).runs)
    if not found.runs or usable == total:
        return found
    return Verdict(
        True,
        f"{found.reason}; but only {usable} of its {total} fat binaries can, which {_BY_GPU}",
    )
