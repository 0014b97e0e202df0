"""The `wheel` command."""

from pathlib import Path

from gpuyard.cli.cells import one_cell
from gpuyard.cli.plans import wheel_choice
from gpuyard.cli.request import build_request
from gpuyard.cli.terminal import format_size, short_path, show_json
from gpuyard.flags import Arguments
from gpuyard.shipping.wheels import make_wheels


def wheel(args: Arguments) -> None:
    request, output = build_request(args, one_cell), Path(args.output) if args.output else None
    wheels, sdists = make_wheels(request, wheel_choice(args), output)
    if args.json:
        made = [{"path": it.path, "python": it.python, "torch": it.torch or None} for it in wheels]
        show_json({"wheels": made, "sdists": [{"path": path} for path in sdists]})
    for path in () if args.json else [*(it.path for it in wheels), *sdists]:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
