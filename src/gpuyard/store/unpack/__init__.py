"""Unpack archives safely."""
