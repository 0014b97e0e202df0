"""The bill of materials of a cell."""
