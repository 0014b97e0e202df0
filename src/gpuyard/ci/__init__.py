"""CI pipelines, generated from the cells."""
