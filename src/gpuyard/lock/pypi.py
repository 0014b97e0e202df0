"""Pin wheels: those named, and those that a set such as cuda-toolkit names."""

import hashlib
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pypi_simple import DistributionPackage

from gpuyard.errors import ConfigError, FetchError
from gpuyard.lock.components import is_wanted, naming_of
from gpuyard.lock.indexes import Indexes, NotServedError, wrap_parse_errors
from gpuyard.lock.source import PLATFORMS, Pin, Source, matches
from gpuyard.model.rows import RegistryFile

_MAX_SET_BYTES = 2**20


class _Wheel(NamedTuple):
    version: Version
    tags: frozenset[Tag]
    file: DistributionPackage

    @property
    def python(self) -> str:
        """The one Python that this wheel serves, if it is bound to one."""
        bound = (tag for tag in self.tags if tag.interpreter.startswith("cp") and tag.abi != "abi3")
        return max((_python_name(tag) for tag in bound), default="")


def _python_name(tag: Tag) -> str:
    return tag.interpreter if tag.abi == "none" else tag.abi  # the ABI tells cp313 from cp313t


def pin_wheels(source: Source, platform: str, indexes: Indexes) -> list[Pin]:
    named = [_requirement(text) for text in source.pypi]
    prefix = naming_of(source.name).wheel_prefix.format(major=source.version.partition(".")[0])
    pending, seen, pins = list(named), set(), []
    for requirement in pending:
        package = canonicalize_name(requirement.name)
        if package in seen:
            continue
        seen.add(package)
        member = requirement not in named
        try:
            # A set's open range starts at the version it was released with.
            wheels = _select(requirement, platform, indexes, oldest=member)
        except NotServedError:
            if member and naming_of(source.name).component:
                continue  # reported among the components that the toolkit lacks
            raise
        members = _set_members(wheels[0], requirement, platform, indexes)
        if members is not None:
            pending += [one for one in members if is_wanted(source, canonicalize_name(one.name))]
            continue
        for wheel in wheels:
            sha256, size = wheel.file.digests.get("sha256"), wheel.file.size
            if not sha256:
                sha256, size = indexes.digest(wheel.file.url)
            location = RegistryFile("pypi", package, wheel.file.filename)
            pins.append(
                Pin(
                    package,
                    str(wheel.version),
                    sha256,
                    size,
                    location,
                    wheel.python,
                    _folder(package, prefix),
                )
            )
    return pins


def _folder(package: str, prefix: str) -> str:
    """Each of CUDA 12's wheels has a folder of its own, where later ones share one."""
    own = re.fullmatch(r"nvidia-(.+)-cu12", package) if prefix.endswith("/cu12") else None
    return f"nvidia/{own[1].replace('-', '_')}" if own else prefix


def _requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise ConfigError(f'"{text}" is not a requirement', "write NAME==VERSION") from None
    if requirement.url:
        raise ConfigError(f"{requirement.name} is given by URL", "pin it with --url")
    return requirement


def _select(
    requirement: Requirement, platform: str, indexes: Indexes, *, oldest: bool
) -> list[_Wheel]:
    """Select the wheels of one version: a single one, or one for each Python."""
    by_version = defaultdict(list)
    for wheel in _wheels(indexes.project_files(canonicalize_name(requirement.name))):
        if any(matches(tag.platform, ["any", *PLATFORMS[platform].wheel]) for tag in wheel.tags):
            by_version[wheel.version].append(wheel)
    exact = any(one.operator in ("==", "===") for one in requirement.specifier)
    offered = [v for v, wheels in by_version.items() if exact or not wheels[0].file.is_yanked]
    fitting = list(requirement.specifier.filter(offered))
    if not fitting:
        newest = ", ".join(map(str, sorted(offered)[-20:]))
        raise NotServedError(
            f"no wheel of {requirement.name}{requirement.specifier} is for {platform}",
            f"versions that have one: {newest}" if newest else "name another platform",
        )
    # Backwards, so that among wheels for one Python the name that sorts first wins.
    wheels = sorted(by_version[(min if oldest else max)(fitting)], key=lambda w: w.file.filename)
    return list({wheel.python: wheel for wheel in reversed(wheels)}.values())


def _wheels(files: Sequence[DistributionPackage]) -> Iterator[_Wheel]:
    for file in files:
        try:
            _, version, _, tags = parse_wheel_filename(file.filename)
        except InvalidWheelFilename:
            continue
        yield _Wheel(version, tags, file)


def _set_members(
    wheel: _Wheel, requirement: Requirement, platform: str, indexes: Indexes
) -> list[Requirement] | None:
    """List the requirements of a metadata-only wheel. With no extras named, all count."""
    if any(tag.platform != "any" for tag in wheel.tags) or (wheel.file.size or 0) > _MAX_SET_BYTES:
        return None
    data = indexes.read(wheel.file.url).data
    digest = hashlib.sha256(data).hexdigest()
    if wheel.file.digests.get("sha256", digest) != digest:
        raise FetchError(f"{wheel.file.filename} differs from its index's hash", "try again")
    with wrap_parse_errors(wheel.file.url, "a wheel"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()}
        if len(tops) != 1 or not (top := tops.pop()).endswith(".dist-info"):
            return None
        with archive.open(f"{top}/METADATA") as file:
            metadata, _ = parse_email(file.read(_MAX_SET_BYTES))
        members = [Requirement(text) for text in metadata.get("requires_dist", [])]
    extras = ["", *(requirement.extras or metadata.get("provides_extra", []))]
    settings = [PLATFORMS[platform].markers | {"extra": extra} for extra in extras]
    return [one for one in members if not one.marker or any(map(one.marker.evaluate, settings))]
