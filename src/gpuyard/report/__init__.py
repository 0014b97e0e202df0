"""The HTML page on what has been built."""
