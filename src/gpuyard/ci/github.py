"""A GitHub Actions workflow. Its `plan` job switches on the cells that the event calls for."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.ci.config import CI_HOME, CiSettings
from gpuyard.ci.jobs import RESULTS, SHARDS, UNPACK_SHARDS, CellJob, command

Yaml = dict[str, Any]

_SUMMARY = '"$RUNNER_TEMP/summary.txt"'
_READ_PACKAGES = 'read -ra packages <<<"$PACKAGES"\n'
# setup-python has no builds for Debian or Fedora, and their own pip installs only into a venv.
_OWN_PYTHON = """\
for python in "python$WANTED" python3; do
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
    "$python" -m venv --clear "$RUNNER_TEMP/venv"; then
    echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
    echo found=true >>"$GITHUB_OUTPUT"
    exit
  fi
done
echo "::warning::No Python 3.11 or later with venv on this runner: trying setup-python"
"""


def pipeline(settings: CiSettings, small: Sequence[CellJob], full: Sequence[CellJob]) -> Yaml:
    jobs = list({job.id: job for job in [*full, *small]}.values())
    steps: Yaml = {"plan": _plan_job(settings, jobs)}
    if settings.checks:
        steps["checks"] = {
            "runs-on": list(settings.github.cpu_runner),
            "steps": [*_prepare(settings), *({"run": check} for check in settings.checks)],
        }
    for job in jobs:
        if job.shards > 1:
            steps[f"compile-{job.id}"] = _shard_job(job)
        steps[f"build-{job.id}"] = _build_job(job)
        if job.gpu_runner:
            steps[f"test-{job.id}"] = _gpu_job(job)
        if job in full and job.is_released:
            steps[f"release-{job.id}"] = _release_job(job)
            if job.wheel_bundle:
                steps[f"test-wheels-{job.id}"] = _wheel_gpu_job(job)
    return {
        "name": "gpuyard",
        "on": {
            "pull_request": {},
            "push": {"branches": [settings.github.branch], "tags": ["**"]},
            "schedule": [{"cron": settings.github.nightly}],
            "workflow_dispatch": {},
        },
        "permissions": {"contents": "read"},
        "concurrency": {
            "group": "gpuyard-${{ github.event_name }}-${{ github.ref }}",
            "cancel-in-progress": "${{ github.event_name == 'pull_request' }}",
        },
        "env": {"GPUYARD_HOME": f"${{{{ github.workspace }}}}/{CI_HOME}"},
        "defaults": {"run": {"shell": "bash"}},
        "jobs": steps,
    }


def plan(settings: CiSettings, chosen: Mapping[str, tuple[CellJob, str]]) -> str:
    """Format the lines for $GITHUB_OUTPUT."""
    return "".join(
        f"{name}=true\n{name}-packages={packages}\n" for name, (_, packages) in chosen.items()
    )


def _prepare(settings: CiSettings, *, history: bool = False) -> list[Yaml]:
    checkout = {"persist-credentials": False, "submodules": "recursive"}
    return [
        {"uses": "actions/checkout@v5", "with": checkout | ({"fetch-depth": 0} if history else {})},
        {
            "id": "python",
            "name": "Use the runner's own Python",
            "if": "runner.environment == 'self-hosted'",
            "env": {"WANTED": settings.github.python},
            "run": _OWN_PYTHON,
        },
        {
            "uses": "actions/setup-python@v6",
            "if": "steps.python.outputs.found != 'true'",
            "with": {"python-version": settings.github.python},
        },
        *({"run": line} for line in settings.setup),
    ]


def _plan_job(settings: CiSettings, jobs: Sequence[CellJob]) -> Yaml:
    names = [name for job in jobs for name in (job.id, f"{job.id}-packages")]
    is_small = "github.event_name == 'pull_request' || github.event_name == 'push'"
    is_small = f"({is_small}) && github.ref_type != 'tag'"
    ask = command(settings, "gpuyard", "ci", "github")
    return {
        "runs-on": list(settings.github.cpu_runner),
        "outputs": {name: f"${{{{ steps.plan.outputs.{name} }}}}" for name in names},
        "steps": [
            *_prepare(settings, history=True),
            {"name": "Check that this file is current", "run": f"{ask} --check"},
            {
                "id": "plan",
                "name": "Choose the cells",
                "env": {
                    "MATRIX": f"${{{{ {is_small} && 'pull-request' || 'full' }}}}",
                    "BASE": "${{ github.event.pull_request.base.sha }}",
                },
                "run": f'{ask} --plan "$MATRIX" --since "$BASE" | tee -a "$GITHUB_OUTPUT"',
            },
        ],
    }


def _sdk_cache(job: CellJob, *, on_gpu: bool = False) -> Yaml:
    key = f"gpuyard-{job.downloads_key(on_gpu=on_gpu)}"
    return {"uses": "actions/cache@v5", "with": {"path": f"{CI_HOME}/archives", "key": key}}


def _object_cache(job: CellJob, action: str = "actions/cache@v5") -> Yaml:
    objects = f"gpuyard-objects-{job.id}-{job.sdk_key}-"
    patterns = [*job.sources, "!build/**"]  # the restored downloads are there
    sources = ", ".join("'" + pattern.replace("'", "''") + "'" for pattern in patterns)
    return {
        "uses": action,
        "with": {
            "path": f"{CI_HOME}/compiler-cache\n{CI_HOME}/conan\n",
            "key": f"{objects}${{{{ hashFiles({sources}) }}}}",
            "restore-keys": objects,
        },
    }


def _planned(job: CellJob, verb: str) -> Yaml:
    return {
        "name": f"{verb} {job.title}",
        "needs": "plan",
        "if": f"needs.plan.outputs.{job.id} == 'true'",
        "runs-on": list(job.settings.github.cpu_runner),
        "env": {"PACKAGES": f"${{{{ needs.plan.outputs.{job.id}-packages }}}}"},
    }


def _shard_job(job: CellJob) -> Yaml:
    commands = job.shard_commands("$SHARD", '"${packages[@]}"')
    artifact = {"name": f"shard-{job.id}.${{{{ matrix.shard }}}}", "path": f"{SHARDS}/*.tar"}
    return _planned(job, "compile") | {
        "strategy": {"fail-fast": False, "matrix": {"shard": list(range(1, job.shards + 1))}},
        "continue-on-error": True,
        "steps": [
            *_prepare(job.settings),
            _sdk_cache(job),
            _object_cache(job, "actions/cache/restore@v5"),
            {"env": {"SHARD": "${{ matrix.shard }}"}, "run": _READ_PACKAGES + "\n".join(commands)},
            {"uses": "actions/upload-artifact@v6", "with": artifact | {"retention-days": 1}},
        ],
    }


def _build_job(job: CellJob) -> Yaml:
    head, shards = _planned(job, "build"), list[Yaml]()
    if job.shards > 1:
        head |= {
            "needs": ["plan", f"compile-{job.id}"],
            "if": f"${{{{ !cancelled() && {head['if']} }}}}",
        }
        wanted = {"pattern": f"shard-{job.id}.*", "merge-multiple": True, "path": SHARDS}
        shards = [
            {"uses": "actions/download-artifact@v7", "continue-on-error": True, "with": wanted},
            {"run": UNPACK_SHARDS},
        ]
    commands = job.build_commands('"${packages[@]}"')
    return head | {
        "steps": [
            *_prepare(job.settings),
            _sdk_cache(job),
            _object_cache(job),
            *shards,
            _run("Build, and run the host tests", commands, first=_READ_PACKAGES),
            *_results(f"build-{job.id}", f"{RESULTS}/{job.id}*"),
            *(_upload(f"coverage-{job.id}", folder) for folder in job.coverage_report),
        ],
    }


def _release_job(job: CellJob) -> Yaml:
    checked = f"{'test' if job.gpu_runner else 'build'}-{job.id}"
    return {
        "name": f"release {job.title}",
        "needs": checked,
        "if": f"${{{{ {_passed(checked)} && github.ref_type == 'tag' }}}}",
        "runs-on": list(job.settings.github.cpu_runner),
        "steps": [
            *_prepare(job.settings),
            _sdk_cache(job),
            _object_cache(job, "actions/cache/restore@v5"),
            *({"run": line} for line in job.release_commands()),
            {
                "uses": "actions/upload-artifact@v6",
                "with": {"name": f"dist-{job.id}", "path": "dist"},
            },
            *([_upload(f"release-{job.id}", job.wheel_bundle)] if job.wheel_bundle else []),
        ],
    }


def _passed(name: str) -> str:
    """Unlike the default condition, this does not look further back, at lost shards."""
    return f"!cancelled() && needs.{name}.result == 'success'"


def _gpu_job(job: CellJob) -> Yaml:
    results = _results(f"test-{job.id}", f"{RESULTS}/{job.id}-gpu.xml")
    return _bundle_job(job, "test", f"build-{job.id}", job.gpu_commands(), results)


def _wheel_gpu_job(job: CellJob) -> Yaml:
    results = _results(f"test-wheels-{job.id}", f"{RESULTS}/{job.id}-wheels.xml")
    return _bundle_job(job, "test wheels", f"release-{job.id}", job.wheel_gpu_commands(), results)


def _bundle_job(
    job: CellJob, verb: str, maker: str, commands: Sequence[str], results: Sequence[Yaml]
) -> Yaml:
    """Run on a GPU the bundle that the job `maker` left in an artifact of its own name."""
    return {
        "name": f"{verb} {job.title}",
        "needs": maker,
        "if": f"${{{{ {_passed(maker)} }}}}",
        "runs-on": list(job.gpu_runner),
        "steps": [
            *_prepare(job.settings),
            _sdk_cache(job, on_gpu=True),
            {"uses": "actions/download-artifact@v7", "with": {"name": maker, "path": RESULTS}},
            _run("Run the bundle", commands),
            *results,
        ],
    }


def _run(name: str, commands: Sequence[str], first: str = "") -> Yaml:
    return {"name": name, "run": first + "".join(f"{c} | tee -a {_SUMMARY}\n" for c in commands)}


def _results(artifact: str, path: str) -> list[Yaml]:
    # Indented, so that Markdown shows it as it is.
    summarize = f"touch {_SUMMARY}\nsed 's/^/    /' {_SUMMARY} >>\"$GITHUB_STEP_SUMMARY\"\n"
    return [
        {"name": "Write the summary", "if": "always()", "run": summarize},
        _upload(artifact, path),
    ]


def _upload(artifact: str, path: str) -> Yaml:
    return {
        "uses": "actions/upload-artifact@v6",
        "if": "always()",
        "with": {"name": artifact, "path": path, "retention-days": 7},
    }
