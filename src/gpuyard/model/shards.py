"""A share of a build's compiling, for one of several machines."""

import re
from typing import NamedTuple

from gpuyard.errors import ConfigError

MAX_SHARDS = 256


class Shard(NamedTuple):
    number: int  # from 1
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise ConfigError(
            f'--shard: "{text}" is not I/N',
            f"count I from 1 to N, as in 2/4; N is at most {MAX_SHARDS}",
        )
    return Shard(int(match[1]), int(match[2]))
