"""The commands. This is the only code that prints."""
