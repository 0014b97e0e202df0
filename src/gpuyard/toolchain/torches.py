"""Install the torch that fits a backend, through the user's index settings."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuyard import process, vendors
from gpuyard.errors import ToolchainError
from gpuyard.model.cells import Backend
from gpuyard.model.wheels import backend_label, label_backend
from gpuyard.store import sites
from gpuyard.store.folders import MANIFEST
from gpuyard.store.store import Store
from gpuyard.toolchain.python import Python, Torch, describe
from gpuyard.toolchain.torch import built_for, fits

_DESCRIPTION = "torch.json"


def site_prefix(version: str) -> str:
    """Return how the names of a torch version's sites start."""
    return f"torch-{version}-"


def install_torch(version: str, python: Python, backend: Backend, store: Store) -> Path:
    """Return the site that holds it. Only the first call for a backend asks the index."""
    stem, index = f"{site_prefix(version)}py{python.name}-", sites.index_digest()
    choice = f"for-{backend.name}-{index}"
    for chosen in store.folders.sites.glob(f"{stem}*/{choice}"):
        if store.hold(chosen.parent / MANIFEST):
            return chosen.parent
    requirement = torch_requirement(version, backend, _offered(python, store))
    key = sites.digest(requirement, index)
    for_other_pythons = sorted(store.folders.sites.glob(f"{site_prefix(version)}py*-{key}"))
    fill = partial(_install, requirement, python, store, for_other_pythons)
    site = sites.stored_site(store, stem + key, fill)
    torch = msgspec.json.decode((site / _DESCRIPTION).read_bytes(), type=Torch)
    if not fits(torch, backend):
        raise ToolchainError(
            f"the index's torch {torch.version} was built for {built_for(torch)}, "
            f"which does not fit {backend.name}",
            _add_an_index(backend),
        )
    with suppress(OSError):  # a read-only store still serves what it has
        (site / choice).touch()
    return site


def torch_requirement(version: str, backend: Backend, offered: Sequence[Version]) -> str:
    """Ask for the builds whose label fits best. pip picks among them, by its constraints."""
    wanted = f"=={version}" + ".*" * (version.count(".") == 1)
    found = sorted(SpecifierSet(wanted).filter(offered))
    ranks = {it.local: rank for it in found if (rank := _rank(it.local, backend))}
    if not ranks:
        names = [str(it) for it in found] or [f"{it.major}.{it.minor}" for it in sorted(offered)]
        raise ToolchainError(
            f"the index has no torch {version} for {backend.name} and this Python; "
            f"it has {', '.join(list(dict.fromkeys(names))[-8:])}",
            f"choose another version, or {_add_an_index(backend)}",
        )
    best = max(ranks, key=lambda label: ranks[label])
    served = {it.public for it in found if it.local == best}
    # To exclude a version with no label excludes all its builds, but pip prefers a labelled one.
    others = [it for it in found if it.local != best and (it.local or it.public not in served)]
    return ",".join([f"torch{wanted}", *(f"!={it}" for it in others)])


def with_torch(python: Python, site: Path, folder: Path) -> Python:
    """Return a Python that has the site's packages, until the next call for this folder.

    Every Python finds torch at one path, so that they share the code that is compiled against it.
    """
    folder.mkdir(exist_ok=True)
    (link := folder / "site-packages").unlink(missing_ok=True)
    link.symlink_to(sites.site_packages(site))
    environment = folder / sites.digest(python.executable, site.name)
    if not environment.exists():
        sites.make_environment(python.executable, environment)
        line = f"import site; site.addsitedir({str(link)!a})\n"
        (sites.site_packages(environment) / "torch.pth").write_text(line)
    return describe(environment / "bin" / "python")


def _rank(label: str | None, backend: Backend) -> tuple[int, ...] | None:
    """Prefer the backend's own toolkit, then an older one, then a newer one, then no label."""
    if label is None:
        return (0,)
    vendor, release = label_backend(label) or ("", ())
    if (vendor, release[:1]) != (backend.vendor, backend.release[:1]):
        return None
    if vendor == vendors.HOST:
        return (1,)
    distance = release[1] - backend.release[1]
    return (1, -distance) if distance > 0 else (2, distance)


def _add_an_index(backend: Backend) -> str:
    return f"add an index that has torch's +{backend_label(backend)} builds to PIP_EXTRA_INDEX_URL"


def _offered(python: Python, store: Store) -> list[Version]:
    task = f"find torch for Python {python.name}"
    listing = sites.run_pip(store, python.executable, ["index", "versions", "torch"], task)
    lines = re.findall(r"(?m)^Available versions: (.+)", listing)
    return [Version(text) for line in lines for text in line.split(", ")]


def _install(
    requirement: str, python: Python, store: Store, others: Sequence[Path], folder: Path
) -> None:
    name = f"{requirement.partition(',')[0]} for Python {python.name}"
    store.reporter.note(f"installing {name}")
    own = sites.make_environment(python.executable, folder)
    if other := next((it for it in others if store.hold(it / MANIFEST)), None):
        sites.share_libraries(other, folder)
    sites.run_pip(store, own, ["install", "--no-compile", requirement], f"install {name}")
    # This writes bytecode for the small part of torch that builds and tests import.
    ran = process.run([own, "-I", "-c", "import torch, torch.utils.cpp_extension"])
    if ran.returncode:
        cause = ran.stderr.strip().rpartition("\n")[2] or f"exit code {ran.returncode}"
        raise ToolchainError(
            f"{name} cannot be imported on this machine: {cause}", "choose another version"
        )
    (folder / _DESCRIPTION).write_bytes(msgspec.json.encode(describe.__wrapped__(own).torch))
    sites.detach(folder)
