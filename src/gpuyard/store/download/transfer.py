"""Bring one file from one address: hashed as it streams, resumed, and retried."""

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuyard.errors import FetchError
from gpuyard.model.rows import Row
from gpuyard.store.download.addresses import redacted
from gpuyard.store.manifest import CHUNK
from gpuyard.store.unpack.extract import MAX_BYTES

if TYPE_CHECKING:
    from requests import Response, Session

# Before each further try. A try that gets further than any before it starts the count anew.
RETRY_SECONDS = (0.25, 0.5, 1.0, 2.0)
_MAX_RETRY_AFTER = 30
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body|meta|script)", re.I)
_RANGE = re.compile(r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)")


class _Passing(FetchError):
    """A fault that another try may not meet."""

    wait = 0


class Download:
    def __init__(
        self,
        row: Row,
        partial: Path,
        progress: Callable[[int], None],
        checkpoint: Callable[[], None],
        note: Callable[[str], None],
    ) -> None:
        self._note = note
        self._row = row
        self._partial = partial
        self._progress = progress
        self._checkpoint = checkpoint
        self._hash = hashlib.sha256()
        self._done = 0
        self._total: int | None = None
        self._furthest = 0
        self._inherited = False  # the first bytes are from an earlier run or source

    def copy(self, source: Path) -> None:
        try:
            file = source.open("rb")
        except OSError as error:
            raise FetchError(f"{source}: {error.strerror}") from error
        with file:
            self._restart()
            self._append(file.read, str(source))
        self._verify(str(source))

    def get(self, session: "Session", url: str) -> None:
        self._recall()
        waits = iter(RETRY_SECONDS)
        while not self._matches():
            try:
                self._request(session, url)
            except _Passing as fault:
                if self._done > self._furthest:
                    self._note(f"{fault.message}; resuming")
                    self._furthest, waits = self._done, iter(RETRY_SECONDS)
                elif wait := next(waits, None):
                    self._note(f"{fault.message}; trying again")
                    time.sleep(max(wait, fault.wait))
                elif self._done and (total := self._total or self._row.size):
                    raise FetchError(
                        f"{fault.message}: incomplete, {self._done} of {total} bytes",
                        "run it again to resume",
                    ) from None
                else:
                    raise FetchError(fault.message, fault.hint) from None
            self._checkpoint()

    def _recall(self) -> None:
        """Take up what an earlier run, or an earlier source, left."""
        with self._partial.open("a+b") as file:
            file.seek(0)
            self._hash = hashlib.file_digest(file, "sha256")
            self._done = file.tell()
        self._inherited = self._done > 0

    def _restart(self) -> None:
        self._partial.write_bytes(b"")
        self._hash, self._done = hashlib.sha256(), 0
        if self._inherited:
            self._inherited, self._furthest = False, 0

    def _request(self, session: "Session", url: str) -> None:
        from gpuyard.store.download import network

        headers = {"Accept-Encoding": "identity"}
        if self._done:
            headers["Range"] = f"bytes={self._done}-"
        try:
            with session.get(url, headers=headers, stream=True) as response:
                place = redacted(response.url)
                if not self._position(response, place):
                    return
                self._append(lambda size: response.raw.read(size, decode_content=False), place)
        except network.FAULTS as error:
            fault = network.explained(error, url)
            kind = _Passing if network.may_pass(error) else FetchError
            raise kind(fault.message, fault.hint) from None
        page = "text/html" in response.headers.get("Content-Type", "")
        expected = self._total or self._row.size or 0
        if self._done < expected and not (self._matches() or page):
            raise _Passing(f"{place}: the connection ended early")
        if self._inherited and not self._matches():
            self._restart()  # the earlier part may be the wrong one
        else:
            self._verify(place, page=page)

    def _position(self, response: "Response", place: str) -> bool:
        """Line the file up with the response. False: ask again, from the start."""
        from gpuyard.store.download import network

        status = response.status_code
        span = _RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if status == 206 and span and int(span[1]) == self._done:
            self._total = None if span[2] == "*" else int(span[2])
            return True
        if status in (206, 416) and self._done:
            self._restart()
            return False
        if status != 200:
            refusal = network.refusal(response)
            if status not in network.PASSING_STATUSES:
                raise refusal
            fault = _Passing(refusal.message, refusal.hint)
            with suppress(ValueError):
                fault.wait = min(int(response.headers.get("Retry-After", "")), _MAX_RETRY_AFTER)
            raise fault
        self._restart()
        self._total = response.raw.length_remaining
        self._check_size(self._total or 0, place)
        return True

    def _append(self, read: Callable[[int], bytes], place: str) -> None:
        with self._partial.open("ab") as file:
            while chunk := read(CHUNK):
                self._checkpoint()
                self._check_size(self._done + len(chunk), place)
                file.write(chunk)
                self._hash.update(chunk)
                self._done += len(chunk)
                self._progress(self._done)

    def _check_size(self, size: int, place: str) -> None:
        # The slack lets a wrong file of about the right size be reported with its hash.
        limit = 2 * self._row.size + CHUNK if self._row.size else MAX_BYTES
        if size > limit:
            self._partial.unlink()
            expected = self._row.size or f"at most {MAX_BYTES}"
            raise FetchError(f"{place} has {size} bytes or more, not {expected}")

    def _matches(self) -> bool:
        return self._hash.hexdigest() == self._row.sha256

    def _verify(self, place: str, *, page: bool = False) -> None:
        if self._matches():
            return
        with self._partial.open("rb") as file:
            head = file.read(512)
        self._partial.unlink()
        if _PAGE.match(head) or (page and b"\0" not in head and b"<" in head):
            raise FetchError(
                f"{place} sent a web page (HTML), not the archive; the site may want a login"
            )
        raise FetchError(
            f"{place} has the wrong sha256: expected {self._row.sha256}, "
            f"got {self._hash.hexdigest()}",
            "check the row's sha256 and address",
        )
