"""The compiler cache: whole objects in ccache, and device code by architecture."""
