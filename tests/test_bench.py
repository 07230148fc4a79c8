"""The benchmark's judgement and its writing of the docs. No test here looks at how long anything took."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.bench import Sizes
from benchmarks.measure import GROUPS, JOBS
from benchmarks.peers.drivers import CONTENDERS
from tests.world import BIN

ROOT = Path(__file__).parents[1]
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true"]


def run_of(cost):
    figures = dict.fromkeys(["cold_ms", "warm_ms", "seconds", "cpu_seconds", "first_request_bytes"], cost)
    return figures | {"overhead_ms": [cost] * 220, "memory_bytes": cost * 1e6, "disk_bytes": cost * 1000}


@pytest.fixture
def result():
    """A full run in which everything costs us 10, pi 50, the other peers 100 and the floor 1."""
    costs = dict.fromkeys(CONTENDERS, 100) | {"deep-worker": 10, "pi": 50, "floor": 1}
    return {
        "quick": False,
        "sizes": Sizes()._asdict(),
        "hardware": {"cores": 2, "cpu": "a CPU", "memory_gb": 8, "system": "Linux", "load": 0},
        "versions": {"pi": "1"},
        "seconds": 600,
        "contenders": list(CONTENDERS),
        "race": {job: {name: [run_of(cost) for _ in range(3)] for name, cost in costs.items()} for job in JOBS},
        "rows": {name: [{"work": f"Row of {name}", "measured": "1", "target": "2", "passed": True}] for name in GROUPS},
        "broken": {},
    }


def written(result, folder):
    (folder / "docs").mkdir(exist_ok=True)
    for page in report.PAGES:
        if not (folder / page).exists():
            shutil.copy(ROOT / page, folder / page)
    report.write(result, folder)
    return [(folder / page).read_text() for page in report.PAGES]


def row(page, title):
    return re.search(rf"^\| {re.escape(title)} \|.*", page, re.MULTILINE)[0]


def test_the_docs_get_every_row_and_show_what_we_lose(result, tmp_path):
    assert report.went_well(result)
    first = written(result, tmp_path)
    assert row(first[1], "Overhead at step 200").endswith("| 10.0 ms | 50.0 ms (pi) | 5.0× better |")
    assert row(first[0], "Overhead at step 200").endswith(": met |")
    assert all(f"| Row of {name} | 1 | 2: met |" in first[0] for name in GROUPS)
    assert all(f">{name}<" in (tmp_path / "docs/overhead.svg").read_text() for name in CONTENDERS)

    result["race"]["start"]["Codex"] = [run_of(5), run_of(4), run_of(900)]
    performance, readme = written(result, tmp_path)
    assert row(readme, "Start to first request, cold").endswith("| 5.00 ms (Codex) | **2.0× worse** |")
    assert row(performance, "Start to first request, cold").endswith("no slower than pi: met |")
    assert row(performance, "Start to first request, daemon running").endswith("**missed** |")
    assert not report.went_well(result)

    result["race"]["start"]["Codex"] = [run_of(100)] * 3
    assert written(result, tmp_path) == first


def test_a_failure_is_shown_and_wins_nothing(result, tmp_path):
    result["race"]["read"]["pi"][2] = {"failed": "Exit code 1: a | b <!-- /bench -->"}
    result["race"]["mixed"]["deep-worker"] = [{"failed": "No ledger."}]
    result["broken"]["idle"] = "It never came to rest."
    performance, readme = written(result, tmp_path)
    assert "| 10.0 ms | **failed** |" in row(performance, "Overhead at step 200")
    assert row(performance, "Overhead at step 200").endswith("not judged |")
    assert "pi failed the read job" in readme and "It never came to rest." in performance
    assert "| **failed** |" in row(readme, "Mixed job: disk")
    assert written(result, tmp_path) == [performance, readme]
    assert not report.went_well(result)


def test_a_quick_race_checks_the_work_and_is_kept_out_of_the_docs(world):
    if not shutil.which("unshare") or subprocess.run(NAMESPACES, capture_output=True).returncode:
        pytest.skip("this system makes no user namespaces")

    def bench(*arguments):
        argv = [BIN / "python", "-m", "benchmarks", *arguments]
        return subprocess.run(argv, cwd=ROOT, env=world.env, capture_output=True, text=True)

    saved = world.root / "run.json"
    done = bench("--quick", "--only", "mixed", "--contenders", "Deep-Worker, floor", "--json", saved)
    assert done.returncode == 0, done.stderr
    runs = json.loads(saved.read_text())["race"]["mixed"]
    assert {name: len(run["overhead_ms"]) for name, (run,) in runs.items()} == {"deep-worker": 9, "floor": 9}
    refused = bench("--from", saved, "--write")
    assert refused.stdout == done.stdout and "needs a full run" in refused.stderr
