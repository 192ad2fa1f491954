"""The command for a real GPU must not waste its one run on a typing mistake."""

import json
import sys

import pytest

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import fits


def test_every_case_runs_and_meets_the_contract(imitation, monkeypatch):
    recipes = {name: peer for name, peer in fits.PEERS.items() if peer[0] == "cupy"}
    monkeypatch.setattr(fits, "PEERS", recipes)
    groups = {name: dict(command.run_cases(name, tiny=True)) for name in command.GROUPS}
    groups = json.loads(json.dumps(groups, default=float))
    cases = [case for group in groups.values() for case in group.values()]
    assert [case["failed"] for case in cases if "failed" in case] == []
    for verdict in command.verdicts(groups).values():
        assert verdict["accurate"]
        assert verdict["speed-up (target: 2)"] > 0
        assert verdict["share of the pinned rate (target: 0.7)"] > 0


@pytest.mark.parametrize(
    ("ending", "status"), [("os._exit(3)", 3), ("time.sleep(60)", "out of time")]
)
def test_a_group_that_dies_keeps_its_results(ending, status):
    script = f"""import os, time; print('case: ["a", {{}}]', flush=True); {ending}"""
    cases, record = command._run([sys.executable, "-S", "-c", script], seconds=2)
    assert (cases, record["status"]) == ({"a": {}}, status)


def test_a_failing_case_does_not_stop_the_next(monkeypatch):
    monkeypatch.setitem(command.GROUPS, "two", lambda _: [("a", lambda: 1 / 0), ("b", dict)])
    cases = dict(command.run_cases("two", tiny=True))
    assert "ZeroDivisionError" in cases["a"]["failed"]
    assert cases["b"] == {}
