"""Files for editors: CMake presets and the config's JSON Schema."""
