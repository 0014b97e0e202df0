"""All that a bundle runs: standard library only, and pytest for pytest tests."""
