"""The compiler launcher's entry point: `python -I -S launch.py COMPILER ARGS...`."""

import os
import sys

if __name__ == "__main__":
    # Follows links, since ccache reaches this file through one.
    sys.path.append(os.path.realpath(__file__).rsplit("/", 3)[0])
    from gpuyard.cache.launcher.main import main

    sys.exit(main(sys.argv[1:]))
