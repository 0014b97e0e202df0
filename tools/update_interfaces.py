"""Record how the releases of NVIDIA's wheels differ in their libraries and symbols.

It reads the catalog's archives, and so downloads some gigabytes into the store.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import tomli_w

from gpuyard.elf.reader import read_dynamic_symbols, read_linkage
from gpuyard.lock.components import with_stubs
from gpuyard.lock.indexes import open_indexes
from gpuyard.lock.pinning import pin_rows
from gpuyard.lock.source import Source
from gpuyard.model.catalog import Catalog
from gpuyard.model.libraries import known_libraries
from gpuyard.model.rows import Row
from gpuyard.model.versions import Version, parse_version
from gpuyard.model.workspace import gpuyard_home
from gpuyard.shipping.interfaces import FOLDER
from gpuyard.store.store import Store
from gpuyard.store.unpack.formats import archive_members
from gpuyard.vendors.cuda.wheels import wheel_of

PLATFORM = "linux-x86_64"
LARGE = 50 << 20  # link stubs are read in place of such a library, where there are some
# The catalog has one release of each of these. The older ones are those that torch 2.11 pins.
OLDER = {"cudnn": "nvidia-cudnn-cu13==9.19.0.56", "nccl": "nvidia-nccl-cu13==2.28.9"}
PUBLIC = re.compile(r"_*(cu|nv|npp|p?nccl)", re.IGNORECASE)


def compared_rows(catalog: Catalog) -> Iterator[tuple[str, Version, Row]]:
    """Yield each library's name in `libs`, a toolkit's version, and the row to read for those."""
    libraries = known_libraries().items()
    files = {name: f"lib{it.file or 'nvToolsExt'}.so" for name, it in libraries}
    for version in catalog.versions("cuda"):
        rows, toolkit = (
            catalog.resolve("cuda", version, platform=PLATFORM).rows,
            parse_version(version),
        )
        for row in rows:
            wheel = wheel_of(files.get(row.component, ""), toolkit)
            if wheel and wheel[0] == row.component:
                (stubs,) = with_stubs("cuda", [row], rows)
                yield row.component, toolkit, stubs if (row.size or 0) > LARGE else row
    with open_indexes({}) as indexes:
        for name, requirement in OLDER.items():
            rows = tuple(catalog.rows(name, catalog.default_version(name)))
            source = Source(name, "0", pypi=(requirement,), platforms=(PLATFORM,), toolkit="13.99")
            for row in (*pin_rows(source, indexes), *rows):
                package = row.registry.package if row.registry else ""
                if row.platform == PLATFORM and requirement.startswith(f"{package}=="):
                    yield name, (13,), row


def provided(archive: Path, library: str, toolkit: Version) -> tuple[str, set[str]]:
    """Return the name of a library's wheel, and the sonames and symbols in one archive of it."""
    names: set[str] = set()
    distribution = ""
    with closing(archive_members(archive)) as members:
        for member in members:
            wheel = wheel_of(Path(member.name).name, toolkit)
            if member.kind != "file" or not wheel or wheel[0] != library:
                continue
            with tempfile.NamedTemporaryFile() as file:
                file.writelines(member.chunks)
                file.flush()
                if (linkage := read_linkage(Path(file.name))) and linkage.soname:
                    exported = read_dynamic_symbols(Path(file.name)).exported
                    names |= {linkage.soname, *filter(PUBLIC.match, exported)}
                    distribution = wheel[1]
    return distribution, names


def main() -> None:
    store = Store(gpuyard_home())
    wheels: dict[str, dict[str, set[str]]] = defaultdict(dict)
    wanted = list(compared_rows(Catalog()))
    archives = store.archives([row for _, _, row in wanted])
    for (library, toolkit, row), archive in zip(wanted, archives, strict=True):
        wheel, names = provided(archive, library, toolkit)
        if not wheel:
            raise SystemExit(f"{row.label} holds no library of {library}")
        wheels[wheel][row.release] = names
    FOLDER.mkdir(exist_ok=True)
    for wheel, by_release in wheels.items():
        releases = sorted(by_release, key=parse_version)
        groups = defaultdict(list)
        for name in sorted(set().union(*by_release.values())):
            groups[tuple(it for it in releases if name in by_release[it])].append(name)
        groups.pop(tuple(releases), None)
        differences = [{"releases": key, "names": names} for key, names in sorted(groups.items())]
        text = tomli_w.dumps({"releases": releases, "difference": differences})
        (FOLDER / f"{wheel}.toml").write_text(f"# Written by tools/update_interfaces.py.\n{text}")


if __name__ == "__main__":
    main()
