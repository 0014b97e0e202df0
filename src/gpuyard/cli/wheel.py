"""The `wheel` command."""

from pathlib import Path

from gpuyard.cli.cells import one_cell
from gpuyard.cli.request import build_request
from gpuyard.cli.terminal import format_size, short_path, show_json
from gpuyard.flags import Arguments
from gpuyard.shipping.wheels import make_wheels


def wheel(args: Arguments) -> None:
    request = build_request(args, one_cell)
    versions = [each for value in args.python for each in value.split(",")]
    paths = make_wheels(request, versions, Path(args.output) if args.output else None)
    if args.json:
        show_json({"wheels": [{"path": path} for path in paths]})
    for path in () if args.json else paths:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
