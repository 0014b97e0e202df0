from gpuyard.model.libraries import CMakeNames, Library

LIBRARIES = {"toymath": Library("toy", "toymath.h", "", "math")}
CMAKE_NAMES = CMakeNames("", (), ("toy",), ("toy",), switch_words="TOY", built_in="runtime")
