"""A short run of `scripts/soak`, and the parts of it that only a long run uses."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.soak import gauges, machine
from tests.soak.plan import SPELLS, make_plan

AT_REST = gauges.Sample(1, pid=7, memory_kb=90_000, descriptors=12, threads=9, children=0, logs_kb=80, state_kb=900)


def test_three_days_with_every_fault_break_no_promise(tmp_path):
    if not machine.can_mount():
        pytest.skip("no mount namespace can be made here, for the disk that fills up")
    done = subprocess.run(
        [sys.executable, "-m", "tests.soak", "--days", "3", "--seed", "1"],
        env={"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PATH": "/usr/bin:/bin"},
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1  kills" in done.stdout and "1  upgrades" in done.stdout


@pytest.mark.parametrize("seed", range(20))
def test_a_month_has_every_fault_in_the_life_of_the_daemon_that_is_measured(seed):
    plan = make_plan(30, seed)
    start, end = (day * 24 for day in plan.calm)
    assert end - start >= 20 * 24
    assert not [hour for hour in [*plan.kills, plan.upgrade] if start <= hour < end]
    assert {spell.kind for spell in plan.spells if start <= spell.start < end} == set(SPELLS)
    assert not plan.at(30 * 24 - 12)


@pytest.mark.parametrize(("name", "step"), [("memory_kb", 400), ("descriptors", 1), ("threads", 1), ("children", 1)])
def test_steady_growth_is_found_and_a_wobble_is_not(name, step):
    def found(steps):
        return list(gauges.growth([replace(AT_REST, **{name: getattr(AT_REST, name) + n * step}) for n in steps]))

    assert [problem.split()[0] for problem in found(range(10))] == [name]
    assert found([1, 0, 0, 1, 0, 0, 1, 0, 1, 0]) == []


def test_a_restart_cannot_hide_growth():
    assert "replaced" in next(gauges.growth([AT_REST, replace(AT_REST, pid=8)]))
