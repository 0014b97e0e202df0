"""Tell a file that its registry has dropped from a download that failed.

As a program, it reads gpuyard's error from standard input, and exits with 0 for a dropped file.
"""

import re
import sys
from collections.abc import Callable
from urllib.error import HTTPError
from urllib.request import urlopen

_GONE = re.compile(r": HTTP (404|410)\b| does not list ")
_NO_ANSWER = re.compile(r"\S+: ")  # as against an answer with the wrong bytes
_POOL = re.compile(r"(https?://\S+?)/pool/")


def is_debian_archive(address: str) -> bool:
    """Check that a mirror's address is right, since a mistyped one lacks every file."""
    try:
        urlopen(f"{address}/dists/stable/Release", timeout=30).close()
    except HTTPError as error:
        return error.code in (401, 403)  # messages leave out the login
    except OSError:
        return False
    return True


def is_unserved(message: str, is_archive: Callable[[str], bool] = is_debian_archive) -> bool:
    """Check that every source in a download's error has answered that it lacks the file.

    Those after Debian's pool, its snapshot archive and upstream's site, may be out of reach.
    """
    causes = message.split("; ")
    last = max((at for at, it in enumerate(causes) if "/pool/" in it), default=len(causes))
    is_lacking = all(
        _GONE.search(cause) or (at > last and _NO_ANSWER.match(cause))
        for at, cause in enumerate(causes)
    )
    mirrors = _POOL.findall(message)
    return is_lacking and (not mirrors or any(map(is_archive, mirrors)))


if __name__ == "__main__":
    sys.exit(not is_unserved(sys.stdin.read()))
