"""Read a TOML file into frozen values, with errors that name the key."""

import re
import tomllib
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec

from gpuyard.errors import ConfigError, choices_hint

MAX_BYTES = 4 * 2**20
# tomllib's time and memory grow with the square of a key's length.
MAX_KEY_PARTS = 32
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_KEY_PARTS}}}", re.MULTILINE)

T = TypeVar("T")


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A TOML table in which a misspelt key is an error."""


def read_toml(path: Path, shape: type[T], *, format: int | None = None) -> T:
    """The file's `format` is compared first, since another format may have other keys."""
    document = _parse(path)
    if format is not None and (found := document.get("format", format)) != format:
        raise ConfigError(f"{path} has format {found!r}, not {format}", "upgrade gpuyard")
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise _explain(document, shape, (), error).at(str(path)) from None


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES >> 20} MiB", "is it the right file?")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if long_key := _LONG_KEY.search(text):
            line = text.count("\n", 0, long_key.start()) + 1
            raise ConfigError(
                f"{path}: the key in line {line} has more than {MAX_KEY_PARTS} dotted parts",
                "`gpuyard schema` lists each key of gpuyard.toml",
            )
        document = tomllib.loads(text)
        # Only an escape can write a NUL, so most files need no walk.
        if "\\u0000" in text.lower() and (keys := _find_nul(document, ())):
            raise ConfigError(
                f"{path}: {_dotted(keys)} holds a NUL character",
                "no path or argument can; remove it",
            )
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text", "save it with the UTF-8 encoding") from None
    except ValueError as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}",
            'text goes in straight quotes, as in archs = ["90a"], and paths use /',
        ) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply", "flatten the value") from None
    return document


def _find_nul(value: object, keys: tuple[str, ...]) -> tuple[str, ...]:
    if isinstance(value, list):
        value = {f"[{number}]": part for number, part in enumerate(value, 1)}
    if isinstance(value, dict):
        found = (_find_nul(part, (*keys, key)) for key, part in value.items())
        return next(filter(None, found), ())
    return keys if isinstance(value, str) and "\0" in value else ()


def _explain(value: Any, shape: Any, keys: tuple[str, ...], error: Exception) -> ConfigError:
    """Walk down to the value at fault: msgspec's own path leaves out the names of tables."""
    place = f"{_dotted(keys)}: " if keys else ""
    for option in _alternatives(shape):
        is_table = isinstance(option, type) and issubclass(option, Table)
        if is_table and isinstance(value, dict):
            fields = {field.encode_name: field.type for field in msgspec.structs.fields(option)}
            if unknown := [key for key in value if key not in fields]:
                return _unknown_key(keys, unknown[0], list(fields))
            parts = [(key, part, fields[key]) for key, part in value.items()]
        elif get_origin(option) is dict and isinstance(value, dict):
            parts = [(key, part, get_args(option)[1]) for key, part in value.items()]
        elif get_origin(option) is tuple and isinstance(value, list):
            parts = [(f"[{i + 1}]", part, get_args(option)[0]) for i, part in enumerate(value)]
        else:
            continue
        for key, part, part_shape in parts:
            try:
                msgspec.convert(part, part_shape)
            except msgspec.ValidationError as part_error:
                return _explain(part, part_shape, (*keys, key), part_error)
    if type(value) in (int, float) and str in _alternatives(shape):
        return ConfigError(
            f"{place}{value} is written as a number",
            "put it in quotes: as a number, 7.10 and 7.1 are the same",
        )
    problem = str(error).replace("`object", "`table").replace(" | null", "")
    return ConfigError(
        f"{place}{problem}",
        "correct it; `gpuyard schema` lists each key of gpuyard.toml and its type",
    )


def _alternatives(shape: Any) -> list[Any]:
    if get_origin(shape) is Annotated:
        return _alternatives(get_args(shape)[0])
    if get_origin(shape) in (Union, UnionType):
        return [option for member in get_args(shape) for option in _alternatives(member)]
    return [shape]


def _unknown_key(keys: tuple[str, ...], key: str, valid: list[str]) -> ConfigError:
    if keys and key.isdigit():
        quoted = _dotted((*keys[:-1], f"{keys[-1]}.{key}"))
        return ConfigError(
            f"{_dotted((*keys, key))}: the dot splits this name in two", f"quote it: [{quoted}]"
        )
    place = f"{_dotted(keys)}: " if keys else ""
    return ConfigError(f'{place}unknown key "{key}"', choices_hint(key, valid))


def _dotted(keys: tuple[str, ...]) -> str:
    written = (key if re.fullmatch(r"[\w-]+|\[\d+\]", key) else f'"{key}"' for key in keys)
    return ".".join(written).replace(".[", "[")
