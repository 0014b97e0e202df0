"""The layout of a bundle, for the writer and for the runner inside it.

A bundle is a zip application. Its comment, the last bytes of the file, is the sha256 of all before.
"""

from typing import TypedDict

from gpuyard.testing.runner.plan import Plan

FORMAT = 1
MANIFEST = "manifest.json"
# These stand in a manifest's paths for the unpacked bundle, and for GPUYARD_HOME.
BUNDLE = "@BUNDLE@"
HOME = "@GPUYARD_HOME@"


class Manifest(TypedDict):
    format: int
    plan: Plan
    files: dict[str, str]  # each with its sha256
    links: dict[str, str]  # each with its relative target
