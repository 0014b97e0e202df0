"""Get the recipes of Conan references from the remotes, and pin them in the lockfile."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from conan.errors import ConanException

from gpuyard.conan.exports import Conan
from gpuyard.conan.messages import References
from gpuyard.errors import ConfigError, FetchError
from gpuyard.files import file_lock, replacing, write_atomically

_LISTS = {"host": "requires", "build": "build_requires"}
_KINDS = (*_LISTS.values(), "python_requires")
# Resolves the graph with these options, and returns its nodes.
Graph = Callable[..., list[Any]]


class Pinning:
    """Pins references. The recipes in `own` are the repository's or gpuyard's, and get no pin."""

    def __init__(self, conan: Conan, settings: References, own: Iterable[str], home: Path) -> None:
        self._conan, self._settings, self._own = conan, settings, set(own)
        self._lockfile, self._saved = Path(settings.lockfile), Path(settings.saved_recipes)
        self._partial = home / "references.lock"
        self.options = (f"--lockfile={self._partial}", "--lockfile-partial")

    def resolve(self, graph: Graph, remotes: Sequence[str]) -> list[str]:
        """Bring every recipe into the cache, and return those that had to be pinned first."""
        self._saved.mkdir(parents=True, exist_ok=True)
        # Cells resolve side by side, and must agree.
        with file_lock(self._saved / ".lock"):
            lock = self._read()
            pinned = self._offer(lock)
            try:
                used = self._used(graph("--no-remote"))
                if all(ref in pinned and self._archive(ref).exists() for _, ref, _ in used):
                    return []
            except ConanException as error:
                if not remotes:
                    raise self._unavailable(str(error)) from None
            used = self._download(graph, remotes, pinned)
            new = [(kind, dated) for kind, ref, dated in used if ref not in pinned]
            # A range takes the first pin that fits. Conan's --lockfile-out would sort a newer
            # version to the front, and so move the pin of another backend.
            for kind, dated in new:
                lock[kind] = [*lock.get(kind, []), dated]
            if new:
                write_atomically(self._lockfile, json.dumps(lock, indent=4) + "\n")
                self._offer(lock)
        return list(dict.fromkeys(dated.partition("#")[0] for _, dated in new))

    def _read(self) -> dict[str, Any]:
        if not self._lockfile.exists():
            return {"version": "0.5", **{kind: [] for kind in _KINDS}}
        try:
            lock: dict[str, Any] = json.loads(self._lockfile.read_bytes())
            if not all("/" in entry for kind in _KINDS for entry in lock.get(kind, [])):
                raise ValueError("an entry is no reference")
        except (ValueError, AttributeError, TypeError, RecursionError) as error:
            raise ConfigError(
                f"{self._lockfile} is not a Conan lockfile: {error}",
                "restore it, or delete it to pin the references anew",
            ) from None
        return lock

    def _offer(self, lock: dict[str, Any]) -> set[str]:
        """Give Conan the pins, and those of their recipes that the store has."""
        lists = {
            kind: [entry for entry in lock.get(kind, []) if entry.split("/")[0] not in self._own]
            for kind in _KINDS
        }
        self._partial.write_text(json.dumps({"version": "0.5", **lists}))
        pinned = {entry.partition("%")[0] for entries in lists.values() for entry in entries}
        for ref in pinned:
            if self._archive(ref).exists() and not self._is_cached(ref):
                self._conan("cache", "restore", str(self._archive(ref)))
        return pinned

    def _is_cached(self, ref: str) -> bool:
        try:
            return Path(self._conan("cache", "path", ref)).exists()
        except ConanException:
            return False

    def _used(self, nodes: Iterable[Any]) -> list[tuple[str, str, str]]:
        """Give each recipe's key in the lockfile, and its reference without and with the time."""
        refs = [(_LISTS[node.context], node.ref) for node in nodes]
        for node in nodes:
            if bases := getattr(node.conanfile, "python_requires", None):
                refs += [("python_requires", ref) for ref in bases.all_refs()]
        used = [(kind, r.repr_notime(), repr(r)) for kind, r in refs if r.name not in self._own]
        return list(dict.fromkeys(used))

    def _download(
        self, graph: Graph, remotes: Sequence[str], pinned: set[str]
    ) -> list[tuple[str, str, str]]:
        asked = [f"--remote={name}" for name in remotes]
        if not asked:
            raise self._unavailable(f"{self._lockfile.name} or the store lacks a recipe")
        try:
            used = self._used(graph(*asked))
            # What is pinned now must be the remote's newest, not what the cache happens to hold.
            if names := {ref.split("/")[0] for _, ref, _ in used if ref not in pinned}:
                used = self._used(graph(*asked, *(f"--update={name}" for name in names)))
            for ref in {ref for _, ref, _ in used if not self._archive(ref).exists()}:
                self._save(ref, remotes)
        except ConanException as error:
            raise self._unavailable(str(error)) from None
        return used

    def _save(self, ref: str, remotes: Sequence[str]) -> None:
        """Keep a recipe for other cells and for --offline. Only `download` brings its patches."""
        self._conan("remove", ref, "--confirm")
        for name in remotes:
            try:
                self._conan("download", ref, "--only-recipe", f"--remote={name}")
            except ConanException:
                if name == remotes[-1]:
                    raise
            if self._is_cached(ref):
                break
        with replacing(self._archive(ref)) as draft:
            named = draft.with_name(f"{draft.name}.tgz")  # Conan goes by the suffix
            self._conan("cache", "save", ref, f"--file={named}")
            named.replace(draft)

    def _archive(self, ref: str) -> Path:
        return self._saved / f"{ref.replace('/', '_').replace('#', '_')}.tgz"

    def _unavailable(self, cause: str) -> FetchError:
        return FetchError(
            f"cannot get {', '.join(self._settings.wanted.values())}: {cause.strip()[:600]}",
            "the network is off: run `gpuyard fetch-sdks` once online"
            if self._settings.offline
            else "check the reference in `needs`, and `remote` and `default_remote` in [conan]",
        )
