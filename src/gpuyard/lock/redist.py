"""Pin the archives in one of NVIDIA's redistrib_*.json files, known components or not."""

import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urljoin

import msgspec

from gpuyard.errors import ConfigError
from gpuyard.lock.indexes import Indexes, wrap_parse_errors
from gpuyard.lock.source import PLATFORMS, Pin, Source, matches


class _Archive(msgspec.Struct):
    relative_path: str
    sha256: str
    size: int | None = None


def pin_redist(source: Source, platform: str, indexes: Indexes) -> list[Pin]:
    document = indexes.read(source.redist)
    key = PLATFORMS[platform].redist
    with wrap_parse_errors(source.redist, "a redistrib index"):
        index = msgspec.json.decode(document.data, type=dict[str, Any])
        entries = {name: one for name, one in index.items() if isinstance(one, dict)}
        if not any(key in entry for entry in entries.values()):
            keys = {k for entry in entries.values() for k in entry if isinstance(entry[k], dict)}
            raise ConfigError(
                f"the index has no files for {key}", f"it has: {', '.join(sorted(keys)) or 'none'}"
            )
        return [
            _pin(source, name, entry, _variant(source, name, entry[key]))
            for name, entry in entries.items()
            if key in entry and not matches(name, source.exclude)
        ]


def _variant(source: Source, name: str, files: dict[str, Any]) -> Any:
    """Choose among archives for several major versions of CUDA, as cuDNN has."""
    if "relative_path" in files:
        return files
    if (variant := f"cuda{source.toolkit.partition('.')[0]}") not in files:
        raise ConfigError(
            f"{name} comes in the variants {', '.join(files)}",
            "choose one with --cuda X.Y, the newest toolkit that it serves",
        )
    return files[variant]


def _pin(source: Source, name: str, entry: dict[str, Any], files: Any) -> Pin:
    archive = msgspec.convert(files, _Archive, strict=False)  # sizes are written as strings
    return Pin(
        name,
        str(entry["version"]),
        archive.sha256,
        archive.size,
        urljoin(source.redist, archive.relative_path),
        strip_prefix=re.sub(r"\.(tar\.\w+|zip)$", "", PurePosixPath(archive.relative_path).name),
        license=str(entry.get("license", "")),
    )
