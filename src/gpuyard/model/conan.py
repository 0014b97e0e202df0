"""The [conan] table of gpuyard.toml."""

import os
from urllib.parse import urlsplit

from gpuyard.errors import ConfigError
from gpuyard.model.tomlfile import Table

REMOTE_VARIABLE = "GPUYARD_CONAN_REMOTE"


class ConanSettings(Table, frozen=True):
    """The Conan server that builds take binaries from, and that `publish` uploads to."""

    remote: str = ""
    default_remote: bool = True  # after `remote`, ask Conan's own for the recipes of references


def remote_url(settings: ConanSettings) -> str:
    """Return the environment's remote, or else the config's; empty if there is none."""
    place = REMOTE_VARIABLE if REMOTE_VARIABLE in os.environ else "conan.remote"
    url = os.environ.get(REMOTE_VARIABLE, settings.remote).strip().rstrip("/")
    if not url:
        return ""
    # The URL is never echoed, since a malformed one may hold a password.
    if "@" in url or "?" in url:
        raise ConfigError(
            f"{place} holds credentials or a query",
            "give the bare URL, and set CONAN_LOGIN_USERNAME and CONAN_PASSWORD",
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigError(f"{place} is not an HTTP URL", 'write it as "https://conan.example/main"')
    return url
