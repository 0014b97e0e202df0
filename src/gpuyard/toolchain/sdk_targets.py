"""Find the libraries of an SDK that is not part of a toolkit."""

from pathlib import Path

from gpuyard.model.libraries import known_libraries

# A wheel keeps its libraries in a folder such as NAME_libs.
_LIBRARY_FOLDERS = ("lib", "lib64", "*_libs", ".")


def library_dirs(prefix: Path) -> list[Path]:
    folders = (
        folder
        for pattern in _LIBRARY_FOLDERS
        for folder in ([prefix] if pattern == "." else sorted(prefix.glob(pattern)))
    )
    return [folder for folder in folders if any(folder.glob("lib*.so*"))]


def libraries(name: str, prefix: Path) -> dict[str, Path]:
    """Map the names that -l would take to one file each."""
    stem = known_libraries()[name].file if name in known_libraries() else "*"
    files = [
        file
        for pattern in (f"lib{stem}.so*", f"lib{stem}.a")
        for folder in dict.fromkeys([*library_dirs(prefix), prefix / "lib", prefix / "lib64"])
        for file in sorted(folder.glob(pattern), key=lambda path: (len(path.name), path.name))
    ]
    found: dict[str, Path] = {}
    for file in files:
        found.setdefault(file.name.removeprefix("lib").partition(".")[0], file)
    return {stem: file for stem, file in found.items() if not stem.endswith("_static")}
