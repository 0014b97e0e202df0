"""The `sdk-info` command."""

import msgspec

from gpuyard.cli.terminal import show_json, show_table
from gpuyard.cli.workspace import open_workspace
from gpuyard.flags import Arguments
from gpuyard.model.cells import split_backend_name
from gpuyard.model.rows import TOOLKIT_KEY, Row
from gpuyard.store.download.addresses import redacted


def sdk_info(args: Arguments) -> None:
    name, version = args.name, args.version
    catalog = open_workspace(required=False).catalog
    name, release = split_backend_name(name.lower()) or (name, "")
    # The toolkit that serves a CUDA version is that version.
    version = version or release or (args.cuda if name.lower() == TOOLKIT_KEY else "")
    sdk = catalog.resolve(name, version, toolkit=args.cuda, platform=args.platform)
    rows = [_described(row) for row in sdk.rows]
    head = {"name": sdk.name, "version": sdk.version}
    if args.json:
        show_json(head | (rows[0] if len(rows) == 1 else {"components": rows}))
    elif len(rows) == 1:
        for key, value in (head | rows[0] | {"urls": None, "registry": None}).items():
            if value:
                print(f"{key}: {value}")
        print(f"source: {_source(sdk.rows[0])}")
    else:
        print(sdk.name, sdk.version)
        table = [(row.component, row.release, row.sha256, _source(row)) for row in sdk.rows]
        show_table(["component", "release", "sha256", "source"], table)


def _described(row: Row) -> dict[str, object]:
    optional = ("component", "release", "platform", "cuda", "registry", "path", "size", "license")
    fields = msgspec.to_builtins(row)
    return {
        "urls": [redacted(url) for url in row.urls],
        "sha256": row.sha256,
        "strip_prefix": row.strip_prefix,
    } | {key: value for key in optional if (value := fields.get(key))}


def _source(row: Row) -> str:
    if row.registry and not row.path:
        return f"{row.registry.kind}: {row.registry.file}"
    return row.path or " ".join(map(redacted, row.urls))
