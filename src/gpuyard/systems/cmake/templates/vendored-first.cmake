# Directory-wide and first, so ahead of every target's folders and the toolkit's.
include_directories(BEFORE ${GPUYARD_VENDORED})
