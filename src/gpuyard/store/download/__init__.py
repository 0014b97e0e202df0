"""Download a pinned file from a registry, a mirror or a URL."""
