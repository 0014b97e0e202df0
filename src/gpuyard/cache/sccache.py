"""An sccache server that belongs to one build."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpuyard.cache.launcher.session import GUARD, SOCKET
from gpuyard.cache.launcher.spawn import environment_without


class SccacheServer:
    """The compilers are its children, not Ninja's, so a guard ends them all with the build."""

    def __init__(self, program: Path, storage: Path, folder: Path, launcher: Sequence[str]) -> None:
        self._program = program
        # An empty one, so that the user's own settings stay out.
        (config := folder / "sccache.toml").touch()
        self._env = environment_without("SCCACHE_") | {
            "SCCACHE_CONF": str(config),
            "SCCACHE_DIR": str(storage),
            "SCCACHE_CACHE_SIZE": os.environ.get("SCCACHE_CACHE_SIZE", "5G"),
            "SCCACHE_SERVER_UDS": str(folder / SOCKET),
            "SCCACHE_IDLE_TIMEOUT": "0",
            "SCCACHE_DIRECT": "false",
            "TMPDIR": str(folder),
        }
        self._guard = subprocess.Popen(
            [*launcher, GUARD, program],
            env=self._env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def slices(self) -> tuple[int, int]:
        """Hits and misses. A slice is a step to PTX, and usually another to machine code."""
        try:
            shown = subprocess.run(
                [self._program, "--show-stats", "--stats-format=json"],
                env=self._env,
                capture_output=True,
                timeout=5,
            )
            stats = json.loads(shown.stdout)["stats"]
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return 0, 0  # The launchers have already reported a server that does not answer.
        hit, missed = stats["cache_hits"]["counts"], stats["cache_misses"]["counts"]
        steps = ("PTX", "CUBIN")
        misses = max(missed.get(step, 0) for step in steps)
        return max(hit.get(step, 0) + missed.get(step, 0) for step in steps) - misses, misses

    def stop(self) -> None:
        self._guard.communicate()
