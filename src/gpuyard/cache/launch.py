"""The compiler launcher's entry point: `python -I -S launch.py COMPILER ARGS...`."""

import sys

if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 3)[0])
    from gpuyard.cache.launcher.main import main

    sys.exit(main(sys.argv[1:]))
