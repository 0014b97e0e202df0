"""Run an sccache server that belongs to one build."""

import json
import os
import subprocess
from pathlib import Path

from gpuyard import process
from gpuyard.cache.launcher.command import environment_without

TOOL = "sccache"


class Server:
    def __init__(self, program: Path, storage: Path, folder: Path) -> None:
        self._program = program
        # An empty one, so that the user's own settings stay out.
        (config := folder / "sccache.toml").touch()
        self._env = environment_without("SCCACHE_") | {
            "SCCACHE_CONF": str(config),
            "SCCACHE_DIR": str(storage),
            "SCCACHE_CACHE_SIZE": os.environ.get("SCCACHE_CACHE_SIZE", "5G"),
            "SCCACHE_SERVER_UDS": str(folder / "sccache.socket"),
            "SCCACHE_IDLE_TIMEOUT": "0",
            "SCCACHE_DIRECT": "false",
            "TMPDIR": str(folder),
        }
        env = self._env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        quiet = subprocess.DEVNULL
        self.stop = process.Child([program], env=env, cwd=folder, stdout=quiet, stderr=quiet).stop

    def slices(self) -> tuple[int, int]:
        """Count hits and misses. A slice is a step to PTX, and usually another to machine code."""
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
