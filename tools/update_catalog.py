"""Write the built-in catalog from the sources in catalog.toml, with the code of `gpuyard lock`."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from gpuyard.errors import GpuyardError
from gpuyard.lock.indexes import open_indexes
from gpuyard.lock.lockfile import write_rows
from gpuyard.lock.pinning import complete_rows, pin_rows
from gpuyard.lock.source import Source
from gpuyard.model.catalog import BUILT_IN, read_rows
from gpuyard.model.checks import require
from gpuyard.model.rows import Row
from gpuyard.model.tomlfile import Table, read_toml

SOURCES = sorted(Path(__file__).parent.glob("*catalog.toml"))


class SourceFile(Table, frozen=True):
    source: tuple[Source, ...]


def pin_files(names: list[str]) -> dict[Path, list[Row]]:
    """The rows of each catalog file that `names` select; no names select all."""
    sources = [source for path in SOURCES for source in read_toml(path, SourceFile).source]
    spellings = {source: (source.name, f"{source.name}-{source.version}") for source in sources}
    for name in names:
        require("SDK", name, [one for pair in spellings.values() for one in pair])
    files: dict[Path, list[Row]] = defaultdict(list)
    with open_indexes({}) as indexes:
        for source in sources:
            if not names or set(names) & set(spellings[source]):
                files[BUILT_IN / source.name / f"{source.version}.toml"] += pin_rows(
                    source, indexes
                )
        for path, rows in files.items():
            source = Source(path.parent.name, path.stem)
            for platform in dict.fromkeys(row.platform for row in rows):
                own = [row for row in rows if row.platform == platform]
                rows += complete_rows(source, platform, indexes, own)
    return files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as cudnn or cuda-13.2; default: all")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if rows differ")
    arguments = parser.parse_args()
    try:
        files = pin_files(arguments.names)
    except GpuyardError as error:
        print(f"error: {error.message}\n  hint: {error.hint}", file=sys.stderr)
        return error.exit_code
    stale = [p for p, rows in files.items() if not p.exists() or set(read_rows(p)) != set(rows)]
    for path in stale:
        if not arguments.check:
            path.parent.mkdir(exist_ok=True)
            write_rows(path, files[path], "tools/update_catalog.py")
        print("differs:" if arguments.check else "wrote", path.relative_to(BUILT_IN))
    return int(arguments.check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
