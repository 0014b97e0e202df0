"""Describe a command line as data, and parse it. Bundles use this too: standard library only."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpuyard.errors import ConfigError, choices_hint

if TYPE_CHECKING:
    from argparse import ArgumentParser

# What was typed for one flag, before it is parsed.
Text = str | bool | list[str] | None


class Flag(NamedTuple):
    """One flag or positional word. A "rest" flag takes all the words after `--`."""

    name: str  # without the leading dashes
    kind: Literal["switch", "value", "repeated", "positional", "rest"]
    help: str
    metavar: str = ""
    parse: Callable[[str], object] = str  # for a "value"; it may raise a ConfigError
    default: str | None = ""  # for a "value", in place of what was not typed
    optional: bool = False  # for a "positional"
    waived_by: str = ""  # for a "positional": the switch with which it is optional

    def is_required(self, words: Sequence[str]) -> bool:
        is_waived = bool(self.waived_by) and f"--{self.waived_by}" in words
        return self.kind == "positional" and not (self.optional or is_waived)

    @property
    def key(self) -> str:
        """Return its name in `Arguments`."""
        return self.name.replace("-", "_")

    @property
    def spelling(self) -> str:
        return f"--{self.name}" if self.name[1:] else f"-{self.name}"

    @property
    def usage(self) -> str:
        """Spell it as the help and the manual do."""
        if self.kind == "positional":
            return self.name.upper()
        if self.kind == "rest":
            return f"-- {self.name.upper()}..."
        return f"{self.spelling} {self.metavar}".strip()

    @property
    def description(self) -> str:
        return f"{self.help}; may be repeated" if self.kind == "repeated" else self.help

    @property
    def unset(self) -> Text:
        """Return its text when it is not given."""
        if self.kind in ("repeated", "rest"):
            return []
        return False if self.kind == "switch" else self.default


class Arguments:
    """The parsed value of each flag, as an attribute: `--build-type` is `build_type`."""

    def __init__(self, flags: Iterable[Flag], texts: Mapping[str, Text]) -> None:
        self.texts = texts
        self._values = {flag.key: _value(flag, texts[flag.key]) for flag in flags}

    def __getattr__(self, key: str) -> Any:
        if key not in self._values:
            raise AttributeError(f"the command has no flag {key}")
        return self._values[key]

    def get(self, key: str, default: object = None) -> Any:
        """Return the value of a flag that only some commands have."""
        return self._values.get(key, default)


def _value(flag: Flag, text: Text) -> object:
    try:
        return flag.parse(text) if isinstance(text, str) else text
    except ConfigError as error:
        raise error.at(flag.spelling) from None


def parse_jobs(text: str) -> int | None:
    """Parse a number of things that run at once."""
    if text and not re.fullmatch("[1-9][0-9]{0,3}", text):
        raise ConfigError(f'"{text}" is not a number of jobs', "give one from 1 to 9999")
    return int(text) if text else None


def to_words(flags: Iterable[Flag], texts: Mapping[str, Text]) -> list[str]:
    """Write the command line that `read_words` reads as `texts`."""
    words: list[str] = []
    rest: list[str] = []
    for flag in flags:
        text = texts.get(flag.key)
        if text is None or text == flag.unset:
            continue
        values = text if isinstance(text, list) else [str(text)]
        if flag.kind == "switch":
            words.append(flag.spelling)
        elif flag.kind == "positional":
            words += values
        elif flag.kind == "rest":
            rest = ["--", *values]
        else:
            words += [f"{flag.spelling}={value}" for value in values]
    return words + rest


def asks_for_help(words: Sequence[str]) -> bool:
    return bool({"--help", "-h"} & set(_split_at_dashes(words)[0]))


def read_words(
    program: str, flags: Sequence[Flag], words: Sequence[str], *, last_wins: bool = False
) -> dict[str, Text]:
    """Find each flag's text in a command line. Errors refer to `program --help`.

    Unless `last_wins`, a second value for a flag that takes one is an error.
    """
    from argparse import ArgumentError  # Invoke has a parser of its own

    see_help = f"see `{program} --help`"
    words, rest = _split_at_dashes(words)
    if rest and all(flag.kind != "rest" for flag in flags):
        raise ConfigError(f'{program} takes no "-- {" ".join(rest)}"', 'leave out the "--"')
    try:
        given, loose = _parser(flags).parse_known_args(words)
    except ArgumentError as error:
        name = error.argument_name
        if any(flag.spelling == name and flag.kind == "switch" for flag in flags):
            raise ConfigError(f"{name} takes no value", see_help) from None
        hint = f"write {name}=VALUE if the value starts with a dash; {see_help}"
        raise ConfigError(f"{name} needs a value", hint) from None
    _refuse_unknown_flags(flags, loose, see_help)

    texts: dict[str, Text] = {}
    for flag in flags:
        found = rest if flag.kind == "rest" else getattr(given, flag.key)
        if flag.kind != "switch" and [] in found:  # what older argparse makes of --flag=--
            raise ConfigError(f'{flag.spelling} cannot be "--"', see_help)
        if flag.kind == "positional" and not found:
            if not loose and flag.is_required(words):
                raise ConfigError(f"{program} needs {flag.usage}", see_help)
            found, loose = loose[:1], loose[1:]
        if flag.kind in ("positional", "value"):
            if found[1:] and not last_wins:
                raise ConfigError(f"{flag.spelling} is given twice", see_help)
            found = found[-1] if found else flag.unset
        texts[flag.key] = found
    if loose:
        hint = _after_dashes(flags) or "put a list in quotes"
        raise ConfigError(f"unexpected word {loose[0]!r}", f"{hint}; {see_help}")
    return texts


def _split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]]:
    end = words.index("--") if "--" in words else len(words)
    return list(words[:end]), list(words[end + 1 :])


def _refuse_unknown_flags(flags: Sequence[Flag], loose: Sequence[str], see_help: str) -> None:
    for name in (word.partition("=")[0] for word in loose if word.startswith("-")):
        known = [flag.spelling for flag in flags if flag.kind not in ("positional", "rest")]
        hints = [choices_hint(name, known) if known else see_help, _after_dashes(flags)]
        raise ConfigError(f"unknown flag {name}", "; ".join(filter(None, hints)))


def _after_dashes(flags: Sequence[Flag]) -> str:
    return "".join(f"the {flag.name} goes after --" for flag in flags if flag.kind == "rest")


def _parser(flags: Sequence[Flag]) -> "ArgumentParser":
    """Make a parser of the flags, which leaves the positional words over."""
    from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter

    parser = ArgumentParser(
        add_help=False,
        allow_abbrev=False,
        exit_on_error=False,
        formatter_class=RawDescriptionHelpFormatter,
    )
    group = parser.add_argument_group("flags")
    for flag in flags:
        # As under Invoke, a positional word may also be given as a flag.
        text = SUPPRESS if flag.kind == "positional" else flag.description.replace("%", "%%")
        if flag.kind == "switch":
            group.add_argument(flag.spelling, action="store_true", help=text)
        elif flag.kind != "rest":
            metavar = flag.metavar or None
            group.add_argument(
                flag.spelling, action="append", default=[], metavar=metavar, help=text
            )
    return parser


def format_help(program: str, flags: Sequence[Flag], summary: str, example: str = "") -> str:
    """Write the text of `program --help`."""
    parser = _parser(flags)
    usage = [program]
    for flag in flags:
        if flag.kind in ("positional", "rest"):
            parser.add_argument(flag.usage.removeprefix("-- "), help=flag.help)
        if flag.kind == "positional":
            usage.append(f"[{flag.usage}]" if flag.optional else flag.usage)
    usage += ["[FLAGS]"] if any(flag.kind != "positional" for flag in flags) else []
    usage += [flag.usage for flag in flags if flag.kind == "rest"]
    parser.usage, parser.description = " ".join(usage).replace("%", "%%"), summary
    parser.epilog = f"example:\n  {program} {example}" if example else None
    return parser.format_help()
