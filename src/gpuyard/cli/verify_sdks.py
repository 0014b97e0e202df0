"""The `verify-sdks` command."""

from gpuyard.cli.terminal import show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.downloads import all_downloads
from gpuyard.errors import FetchError
from gpuyard.flags import Arguments
from gpuyard.store import verify

_DAMAGE_SHOWN = 50


def verify_sdks(args: Arguments) -> None:
    workspace = open_workspace(required=False)
    store = open_store(workspace, offline=args.offline)
    if args.repair:
        known = all_downloads(workspace)
        findings = verify.repair(store, known.requests, known.sources)
    else:
        findings = verify.verify(store.folders)
    damage = findings.damage
    if args.json:
        listed = [{"path": each.path, "problem": each.problem} for each in damage]
        show_json(
            {"files": findings.files, "damaged": listed, "repaired": args.repair and bool(damage)}
        )
    else:
        for each in damage[:_DAMAGE_SHOWN]:
            print(f"{'repaired' if args.repair else 'damaged'}: {each.path}: {each.problem}")
        if args.repair or not damage:
            print(f"{findings.files} files checked, {len(damage) or 'none'} needed repair")
    if damage and not args.repair:
        more = f" and {len(damage) - 1} more" if len(damage) > 1 else ""
        raise FetchError(
            f"the store is damaged: {damage[0].path}{more}", "run `gpuyard verify-sdks --repair`"
        )
