"""Check that symlinks stay inside the prefix before creating them."""

from collections.abc import Mapping
from pathlib import Path

from gpuyard.errors import FetchError

UNSAFE_HINT = "gpuyard does not unpack such an archive; check where it came from"
_MAX_HOPS = 40  # Linux's own limit


def resolve(path: str, links: Mapping[str, str]) -> str | None:
    """Follow symlinks in a relative path. Return None if it leaves the root, or loops."""
    pending = path.split("/")[::-1]
    reached: list[str] = []
    hops = 0
    while pending:
        part = pending.pop()
        if part == "..":
            if not reached:
                return None
            reached.pop()
        elif part not in ("", "."):
            target = links.get("/".join([*reached, part]))
            if target is None:
                reached.append(part)
                continue
            hops += 1
            if target.startswith("/") or hops > _MAX_HOPS:
                return None
            pending += target.split("/")[::-1]
    return "/".join(reached)


def make_links(root: Path, links: Mapping[str, str]) -> None:
    """Create the symlinks. Call this last, so that nothing can be written through one."""
    for name, target in links.items():
        if not target or "\0" in target or resolve(name, links) is None:
            raise FetchError(
                f"the link {name!r} -> {target!r} leads outside the prefix, or nowhere", UNSAFE_HINT
            )
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, target in links.items():
        (root / name).symlink_to(target)
