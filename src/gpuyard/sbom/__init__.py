"""The bill of materials of a cell."""

from gpuyard.extras import require_extra

require_extra("ship", "a bill of materials")
