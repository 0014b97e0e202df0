"""Archives and wheels: what a cell built, made fit to leave the machine."""
