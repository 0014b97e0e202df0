"""CycloneDX components for pinned rows, and for local files."""

from collections.abc import Sequence
from pathlib import Path

from cyclonedx import spdx
from cyclonedx.model import (
    ExternalReference,
    ExternalReferenceType,
    HashAlgorithm,
    HashType,
    Property,
    XsUri,
)
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import DisjunctiveLicense, LicenseExpression

from gpuyard.model.rows import Row
from gpuyard.sbom.copyright import copyright_text, declared_licences, is_debian_package
from gpuyard.sbom.purls import purl_of
from gpuyard.store.download.addresses import local_path, redacted
from gpuyard.store.download.sources import file_sha256
from gpuyard.store.keys import is_folder
from gpuyard.store.store import Store

NOT_DECLARED = "not declared"
NOT_FETCHED = "not declared: the package is not in the store"


def note(component: Component, name: str, value: str) -> None:
    component.properties.add(Property(name=f"gpuyard:{name}", value=value))


def set_licences(component: Component, names: Sequence[str], source: str) -> None:
    """A name that SPDX does not know stays as it was written."""
    names = [name for name in names if name]
    for name in names:
        if identifier := spdx.fixup_id(name):
            component.licenses.add(DisjunctiveLicense(id=identifier))
        elif len(names) == 1 and spdx.is_expression(name):  # CycloneDX takes one, and only alone
            component.licenses.add(LicenseExpression(name))
        else:
            component.licenses.add(DisjunctiveLicense(name=name))
    note(component, "license-source", source if names else NOT_DECLARED)


def file_component(path: Path, name: str, ref: str) -> Component:
    return Component(name=name, type=ComponentType.FILE, bom_ref=ref, hashes=[_hash_of(path)])


def row_component(
    row: Row, ref: str, siblings: Sequence[Row], prefix: Path | None, store: Store
) -> Component:
    component = Component(
        name=row.component or row.name, version=row.release or row.version, bom_ref=ref
    )
    if is_folder(row):
        # Nothing shows that the folder holds what the row pins.
        note(component, "origin", "local folder")
        set_licences(component, [row.license], "pin")
        return component
    if row.sha256:
        note(component, "origin", "pinned")
        component.hashes.add(HashType(alg=HashAlgorithm.SHA_256, content=row.sha256))
        component.purl = purl_of(row)
        component.external_references.update(
            ExternalReference(type=ExternalReferenceType.DISTRIBUTION, url=XsUri(redacted(url)))
            for url in row.urls
            if not local_path(url)
        )
    else:
        note(component, "origin", "local archive" if row.path else "not pinned")
        if row.path:
            component.hashes.add(_hash_of(Path(row.path)))
    text = copyright_text(row, siblings, prefix, store) if is_debian_package(row) else b""
    if text and (names := declared_licences(text)):
        set_licences(component, names, "debian/copyright")
    elif text is None and not row.license:
        note(component, "license-source", NOT_FETCHED)
    else:
        set_licences(component, [row.license], "pin")
    return component


def _hash_of(path: Path) -> HashType:
    return HashType(alg=HashAlgorithm.SHA_256, content=file_sha256(path))
