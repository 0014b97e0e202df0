"""Archives and wheels: what a cell built, made fit to leave the machine."""

from gpuyard.extras import require_extra

require_extra("ship", "`dist`, `wheel` or `publish`")
