"""Choose the time that every shipped file is given."""

import os

from gpuyard.errors import ConfigError

VARIABLE = "SOURCE_DATE_EPOCH"
_ZIP_EPOCH = 315532800  # 1980, the earliest that a wheel can hold


def source_date_epoch() -> int:
    text = os.environ.get(VARIABLE, "").strip() or str(_ZIP_EPOCH)
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise ConfigError(
            f'{VARIABLE} is "{text}", not a time', "give seconds since 1970, or unset it"
        )
    return int(text)
