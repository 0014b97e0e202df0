"""The `publish` command."""

from gpuyard.cli.cells import every_cell
from gpuyard.cli.request import build_request
from gpuyard.cli.terminal import show_json, show_table
from gpuyard.flags import Arguments
from gpuyard.shipping.publish import publish_cells


def publish(args: Arguments) -> None:
    published = publish_cells(build_request(args, every_cell))
    rows = [
        (cell.name, binary.reference)
        for cell, binaries in published.binaries.items()
        for binary in binaries
    ]
    if args.json:
        packages = [{"cell": cell, "reference": reference} for cell, reference in rows]
        show_json({"remote": published.remote, "packages": packages})
    else:
        show_table(["cell", f"on {published.remote}"], rows)
