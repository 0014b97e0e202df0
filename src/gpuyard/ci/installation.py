"""How another machine can install the gpuyard that is running."""

import json
from importlib.metadata import distribution


def requirement() -> str:
    """A pip requirement: the URL that this copy came from, or else its version."""
    installed = distribution("gpuyard")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"gpuyard @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"gpuyard @ {origin['url']}" if origin else f"gpuyard=={installed.version}"
