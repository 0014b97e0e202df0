"""Keep the wheels of different cells apart, by a local label on their version."""

import json
import re
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from gpuyard import process
from gpuyard.errors import BuildError, ConfigError
from gpuyard.files import remove
from gpuyard.model.cells import Backend
from gpuyard.model.versions import format_version, parse_version
from gpuyard.model.wheels import backend_label


@dataclass(frozen=True)
class Labels:
    backend: Backend
    torches: frozenset[str]  # every minor version of the matrix
    has_other_backends: bool
    unlabelled: bool  # `[wheel] unlabelled` names this backend

    def of(self, torch: str) -> str:
        """Return the label of a wheel for that minor version of torch, or for none."""
        if self.unlabelled:  # an index that takes no labels can hold only one of the torches
            is_plain = not torch or torch == max(self.torches, key=parse_version)
        else:
            is_plain = not self.has_other_backends and len(self.torches) < 2
        return "" if is_plain else backend_label(self.backend) + (torch and f"torch{torch}")


def minor_version(text: str) -> str:
    return format_version(parse_version(text)[:2])


def rename(wheel: Path, label: str, python_tag: str = "") -> Path:
    """Replace a wheel by one with a label, and with another Python tag if one is given."""
    if not (label or python_tag):
        return wheel
    _run_wheel("unpack", wheel, "--dest", unpacked := wheel.with_name("renamed"))
    (tree,) = unpacked.iterdir()
    (metadata,) = tree.glob("*.dist-info")
    if python_tag:
        _substitute(metadata / "WHEEL", rb"(?m)^Tag: \w+", f"Tag: {python_tag}", count=0)
    if label:
        version = parse_wheel_filename(wheel.name)[1]
        labelled = f"{version}{'.' if version.local else '+'}{label}"
        _substitute(metadata / "METADATA", rb"(?m)^Version: \S+", f"Version: {labelled}", count=1)
        for folder in filter(Path.exists, [metadata, metadata.with_suffix(".data")]):
            folder.rename(tree / f"{folder.name.partition('-')[0]}-{labelled}{folder.suffix}")
    wheel.unlink()
    _run_wheel("pack", tree, "--dest-dir", unpacked)
    (packed,) = unpacked.glob("*.whl")
    renamed = packed.rename(wheel.with_name(packed.name))
    remove(unpacked)
    return renamed


def refuse_to_replace(old: Path, new: Path) -> None:
    """Refuse if `old` is a wheel of another cell, or for another torch."""
    theirs, ours = _made_for(old), _made_for(new)
    if theirs and theirs != ours:
        raise ConfigError(
            f"{old} was made for {theirs}, and the wheel for {ours} has the same name",
            "remove it or choose another --output; to have both labelled, list every backend "
            "in gpuyard.toml, and every torch in [wheel]",
        )


def _made_for(wheel: Path) -> str:
    """Read the cell and the torch from a wheel. Return "" unless gpuyard made it."""
    with (
        suppress(OSError, ValueError, KeyError, zipfile.BadZipFile),
        zipfile.ZipFile(wheel) as file,
    ):
        (name,) = (it for it in file.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", it))
        sbom = json.loads(file.read(name.removesuffix("METADATA") + "sboms/gpuyard.cdx.json"))
        root = sbom["metadata"]["component"]
        torches = (it["value"] for it in root["properties"] if it["name"] == "gpuyard:torch")
        return " and torch ".join([root["bom-ref"].removeprefix("cell:"), *torches])
    return ""


def _substitute(file: Path, pattern: bytes, text: str, *, count: int) -> None:
    file.write_bytes(re.sub(pattern, text.encode(), file.read_bytes(), count=count))


def _run_wheel(*arguments: str | Path) -> None:
    ran = process.run([sys.executable, "-P", "-m", "wheel", *arguments])
    if ran.returncode:
        raise BuildError(
            f"cannot label {Path(arguments[1]).name}: {ran.stderr.strip()}",
            "check the free space, and that the back end makes a valid wheel",
        )
