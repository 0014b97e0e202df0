"""Refuse a tar header that would fill the memory."""

import tarfile
from typing import Any

_MAX_HEADER = 1 << 20
# The members that describe the next one. tarfile reads them into memory whole.
_TAR_HEADERS = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)


class BoundedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses
        if self.type in _TAR_HEADERS and not 0 <= self.size <= _MAX_HEADER:
            raise ValueError(f"a header has {self.size} bytes, and the limit is {_MAX_HEADER}")
        return super()._proc_member(archive)  # type: ignore[misc]
