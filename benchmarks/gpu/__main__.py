"""Tests and measures the GPU backend: `python -m benchmarks.gpu`, from the root of a clone.

Each group of cases has a process of its own and a time limit, because a CUDA fault spoils its
process for good. Cases report as they finish, so a group that dies keeps what it had measured.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from functools import partial
from pathlib import Path

import click

import fastpca
from benchmarks.gpu import card, fits
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]
GROUPS = {
    "ceilings": card.ceilings,
    **{name: partial(fits.workload, name) for name in WORKLOADS},
    "squares": card.squares,
    "column sums": card.column_sums,
    "factorisations": card.factorisations,
}
_TOTAL_SECONDS, _SUITE_SECONDS, _GROUP_SECONDS, _RESERVED_SECONDS = 465, 120, 50, 12
_MARK = "case: "
# The tests' shared conftest needs Hypothesis, which these do not.
_PYTEST = [sys.executable, "-m", "pytest", "--confcutdir=tests/gpu", "-q", "-rfEs", "--tb=short"]


def run_cases(group, tiny):
    """Yield each case's name with its figures, or with how it failed."""
    for name, case in GROUPS[group](tiny):
        try:
            yield name, case()
        except Exception:
            yield name, {"failed": traceback.format_exc(limit=-3)}


def verdicts(groups):
    """Set each workload's figures against the targets."""
    pinned = groups.get("ceilings", {}).get("upload pinned", {}).get("GB/s")
    found = {}
    for name in WORKLOADS:
        cases = {key: case for key, case in groups.get(name, {}).items() if "seconds" in case}
        found[name] = verdict = {}
        if ours := cases.get("device"):
            measure, bound = _contract(WORKLOADS[name], ours["plan"]["solver"])
            peers = {
                key: case["seconds"]
                for key, case in cases.items()
                if key.startswith("peer") and case[measure] <= bound
            }
            verdict["accurate"] = ours[measure] <= bound
            verdict["extra device memory (target: under 0.1)"] = ours["extra_device_share"]
            if peers:
                verdict["fastest accurate peer"] = best = min(peers, key=peers.get)
                verdict["speed-up (target: 2)"] = peers[best] / ours["seconds"]
        if pinned and "host" in cases:
            verdict["share of the pinned rate (target: 0.7)"] = cases["host"]["GB/s"] / pinned
    return found


def _contract(workload, solver):
    if workload.precision == "fast":
        return "error", 1e-3
    if solver == "randomized":
        return "error", 1e-5
    return ("error", 1e-6) if workload.dtype == "float32" else ("error_of_largest", 1e-12)


def _run(command, seconds):
    """Return what a command printed, and a record of how it ended."""
    start = time.monotonic()
    # scikit-learn takes CuPy arrays only if SciPy was told before it was imported.
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"} if "--group" in command else None
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": environment}
    try:
        done = subprocess.run(command, cwd=ROOT, timeout=max(seconds, 0.1), **options)
        output, status = done.stdout, done.returncode
    except subprocess.TimeoutExpired as late:
        output, status = late.stdout or b"", "out of time"
    lines = output.decode(errors="replace").splitlines()
    cases = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
    rest = [line for line in lines if not line.startswith(_MARK)]
    record = {"status": status, "wall_seconds": time.monotonic() - start, "output": rest[-150:]}
    return dict(map(json.loads, cases)), record


def _commit():
    if shutil.which("git") is None:
        return None
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None


@click.command()
@click.option("-o", "--output", default="gpu-results.json", show_default=True, type=Path)
@click.option("--tiny", is_flag=True, help="Check that every case runs; the times mean nothing.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(["suite", *GROUPS, "sanitizer"]),
    help="Run just this group. It can be repeated.",
)
@click.option("--group", hidden=True)
def main(output, tiny, only, group):
    """Run the GPU tests and benchmarks within eight minutes, and write one JSON file."""
    if group:
        for case in run_cases(group, tiny):
            print(_MARK + json.dumps(case, default=float), flush=True)
        return

    deadline, state = time.monotonic() + _TOTAL_SECONDS, fastpca.backends()["cupy"]
    commands = {"suite": [*_PYTEST, "tests/gpu", *["-k", "test_solvers"] * tiny]}
    if state:
        child = [sys.executable, "-m", "benchmarks.gpu", *["--tiny"] * tiny, "--group"]
        commands |= {name: [*child, name] for name in GROUPS}
        if sanitizer := shutil.which("compute-sanitizer"):
            few = ["tests/gpu/test_fit.py", "-k", "test_strided_views or test_sparse_counts"]
            commands["sanitizer"] = [sanitizer, "--error-exitcode=1", *_PYTEST, *few]
    else:
        click.echo(f"Only the tests will run, since CuPy is {state}", err=True)
    commands = {name: command for name, command in commands.items() if not only or name in only}

    groups, processes = {}, {}
    report = {"commit": _commit(), "tiny": tiny, "cupy": str(state)}
    for index, (name, command) in enumerate(commands.items(), 1):
        left = deadline - time.monotonic() - _RESERVED_SECONDS * (len(commands) - index)
        limit = left if only else min(left, _SUITE_SECONDS if name == "suite" else _GROUP_SECONDS)
        groups[name], processes[name] = _run(command, limit)
        failed = [key for key, case in groups[name].items() if "failed" in case]
        click.echo(f"{name}: status {processes[name]['status']}, failed cases {failed}", err=True)
        report |= {"targets": verdicts(groups), "groups": groups, "processes": processes}
        output.write_text(json.dumps(report, indent=1))
    click.echo(output)
    sys.exit(any(process["status"] for process in processes.values()))


if __name__ == "__main__":
    main()
