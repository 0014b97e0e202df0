"""Package URLs, read off the name of a registry's file."""

import re

from packageurl import PackageURL

from gpuyard.model.rows import Row
from gpuyard.store.download.settings import CONDA_CHANNEL

_PYPI = re.compile(r"[^-]+-(?P<version>[^-]+)-.+\.whl|.+-(?P<source>[^-]+)\.(tar\.gz|zip)")
_CONDA = re.compile(
    r"(?P<subdir>[^/]+)/.+-(?P<version>[^-]+)-(?P<build>[^-]+)\.(?P<type>conda|tar\.bz2)"
)
_DEBIAN = re.compile(r".*/[^_/]+_(?P<version>[^_/]+)(_(?P<arch>[^_/]+)\.deb|\.orig\.tar\.\w+)")


def purl_of(row: Row) -> PackageURL | None:
    """None for a file that no registry names."""
    if row.registry is None:
        return None
    kind, name, file = row.registry.kind, row.registry.package, row.registry.file
    if kind == "pypi" and (parts := _PYPI.fullmatch(file)):
        version = parts["version"] or parts["source"]
        return PackageURL("pypi", None, name, version, {"file_name": file})
    if kind == "conda" and (parts := _CONDA.fullmatch(file)):
        qualifiers = {key: parts[key] for key in ("build", "subdir", "type")}
        return PackageURL(
            "conda", None, name, parts["version"], qualifiers | {"channel": CONDA_CHANNEL}
        )
    if kind == "debian" and (parts := _DEBIAN.fullmatch(file)):
        # A file's name leaves out the epoch.
        version = row.release if row.release.endswith(f":{parts['version']}") else parts["version"]
        return PackageURL("deb", "debian", name, version, {"arch": parts["arch"] or "source"})
    return None
