"""What a build tells its launchers, through the environment, and what they tell it back."""
# ruff: noqa: PTH110, PTH123

import os
import sys

# Every virtual environment of one Python gives the same command.
LAUNCHER = (os.path.realpath(sys.executable), "-I", "-S", f"{__file__.rsplit('/', 2)[0]}/launch.py")
PREFIX = "_GPUYARD_CACHE_"
EVENTS = "events"
GUARD = "--guard"
SOCKET = "sccache.socket"
# Begins every message that is about the launcher, and not about the code being compiled.
SIGNATURE = "gpuyard cache launcher:"


class Session:
    def __init__(self, settings: dict[str, str]) -> None:
        # Private to this build, and removed after it.
        self.folder = settings["FOLDER"]
        self.home = settings["HOME"]
        self.checkout = settings["CHECKOUT"]
        self.cell = settings["CELL"]
        self.storage = settings["STORAGE"]
        self.toolchain = settings["TOOLCHAIN"]
        self.ccache = settings["CCACHE"]
        self.sccache = settings["SCCACHE"]
        self.remote = settings["REMOTE"]

    def record(self, event: str, detail: str = "") -> None:
        with open(f"{self.folder}/{EVENTS}", "ab") as events:
            events.write(os.fsencode(f"{event} {' '.join(detail.split())}\n"))

    def give_up(self, service: str) -> None:
        """Spare the other launchers of this build a wait that was in vain."""
        with open(f"{self.folder}/{service}.down", "w"):
            pass

    def gave_up(self, service: str) -> bool:
        return os.path.exists(f"{self.folder}/{service}.down")


def current_session() -> Session | None:
    """None outside a build, as when Ninja is run by hand."""
    ours = {k.removeprefix(PREFIX): v for k, v in os.environ.items() if k.startswith(PREFIX)}
    return Session(ours) if os.path.exists(ours.get("FOLDER", "")) else None
