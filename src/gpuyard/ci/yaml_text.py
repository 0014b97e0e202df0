"""Write readable YAML: keys in order, no anchors, scripts as blocks."""

import re

import yaml

# PyYAML quotes only what it would misread itself. Other parsers also take 1e3, 0o7 or y for values.
_MAY_BE_TYPED = re.compile(
    r"[-+]?\.?[0-9]\S*|[-+]?\.(inf|nan)|y|n|yes|no|on|off|true|false|null|:.*", re.IGNORECASE
)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else "'" if _MAY_BE_TYPED.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def yaml_text(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)
