"""The build systems that packages may use, one folder each."""
