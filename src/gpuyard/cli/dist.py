"""The `dist` command."""

from pathlib import Path

from gpuyard.cli.cells import one_cell
from gpuyard.cli.request import build_request
from gpuyard.cli.terminal import format_size, short_path, show_json
from gpuyard.errors import NothingInstalled
from gpuyard.flags import Arguments
from gpuyard.shipping.archive import make_archive


def dist(args: Arguments) -> None:
    request = build_request(args, one_cell)
    target = Path(args.output) if args.output else None
    try:
        path = make_archive(request, target, with_libs=args.with_libs)
    except NothingInstalled as error:
        if not args.allow_empty:
            raise
        request.store.reporter.note(error.message)
        path = None
    if args.json:
        show_json({"path": path})
    elif path:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
