"""The `bundle` command."""

from pathlib import Path

from gpuyard.cli.cells import one_cell
from gpuyard.cli.plans import prepare_tests
from gpuyard.cli.request import build_request
from gpuyard.cli.terminal import format_size, short_path, show_json
from gpuyard.flags import Arguments
from gpuyard.testing.bundling import make_bundle


def bundle(args: Arguments) -> None:
    request = build_request(args, one_cell)
    target = Path(args.output) if args.output else None
    with prepare_tests(args, request, elsewhere=args.with_libs, for_bundle=True) as [planned]:
        path = make_bundle(
            planned, request.workspace, request.store, target, with_libs=args.with_libs
        )
    if args.json:
        show_json({"path": path, "size": path.stat().st_size})
    else:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
