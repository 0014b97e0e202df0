"""Propose a config for an existing repository."""
