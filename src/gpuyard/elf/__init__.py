"""Vendor-neutral readers of ELF files and static archives."""
