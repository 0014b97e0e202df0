"""Python projects, built by their own PEP 517 back ends."""
