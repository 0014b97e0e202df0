"""Pin an archive or a Git commit that a package's build system has downloaded."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuyard import process
from gpuyard.errors import ConfigError, FetchError
from gpuyard.files import file_sha256
from gpuyard.lock.indexes import open_indexes
from gpuyard.model.sources import Request, SourcePin
from gpuyard.store.download.addresses import redacted
from gpuyard.store.download.commits import git, write_commit_archive
from gpuyard.store.store import Store

_VERSION = re.compile(r"\d+(\.\d+)+")


def pin_download(request: Request, store: Store, committed_text: str) -> SourcePin:
    """Fetch it into the store. A URL's query is pinned only if `committed_text` has it already."""
    for url in (*request.urls, *[request.git] * request.git.startswith("http")):
        plain, _, query = url.partition("?")
        if redacted(plain) != plain or query not in committed_text:
            raise ConfigError(
                f"{redacted(url)} comes with a login, token or query, which would be committed",
                "put credentials in ~/.netrc; if the query is no secret, spell it out in CMake",
            )
    return _pin_commit(request, store) if request.git else _pin_archive(request, store)


def _pin_archive(request: Request, store: Store) -> SourcePin:
    with open_indexes(store.mirrors, store.reporter, offline=store.offline) as indexes:
        for url in request.urls:
            try:
                sha256, size = indexes.digest(url)
                break
            except FetchError:
                if url == request.urls[-1]:
                    raise
    path = request.urls[0].split("/", 3)[-1]
    versions = [found[0] for found in _VERSION.finditer(path)]
    version = versions[-1] if versions else sha256[:12]
    pin = SourcePin(
        request.name, version, urls=request.urls, sha256=sha256, size=size, file=request.file
    )
    store.archives([pin])
    return pin


def _pin_commit(request: Request, store: Store) -> SourcePin:
    commit, is_tag = _resolve(Path(request.clone), request.ref)
    pin = SourcePin(
        request.name,
        request.ref,
        sha256="0" * 64,
        git=request.git,
        commit=commit,
        is_tag=is_tag,
        submodules=request.submodules,
        recursive=request.recursive,
    )
    with process.temporary_directory() as scratch:
        write_commit_archive(pin, archive := scratch / "commit.tar", offline=store.offline)
        pin = replace(pin, sha256=file_sha256(archive), size=archive.stat().st_size)
        store.archives([replace(pin, urls=(archive.as_uri(),))])
    return pin


def _resolve(clone: Path, ref: str) -> tuple[str, bool]:
    """Return the commit, and whether `ref` is a tag. A patch step may have moved HEAD."""
    for prefix in ("refs/tags/", "refs/remotes/origin/", ""):
        with suppress(FetchError):
            name = f"{prefix}{ref}^{{commit}}"
            commit = git(clone, "rev-parse", "--verify", "--end-of-options", name).strip()
            return commit, prefix == "refs/tags/"
    raise FetchError(f"CMake's clone has no {ref}", "name a tag, a branch or a commit as GIT_TAG")
