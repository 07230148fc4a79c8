"""The runner behind scripts/eval, with a scripted model."""

import json
import subprocess
from pathlib import Path

import pytest

from benchmarks.evaluation.jobs import JOBS
from tests.fakes.model_server import Say
from tests.world import BIN


def evaluate(world, *arguments):
    return subprocess.run(
        [BIN / "python", "-m", "benchmarks.evaluation", "--model", "openai-compatible:fake-model", *arguments],
        cwd=Path(__file__).parents[1],
        env=world.env,
        capture_output=True,
        text=True,
    )


def test_a_model_that_never_replies_gives_an_error_and_no_score(world):
    done = evaluate(world, "--agent", "deep-worker", "--base-url", "nonsense")
    assert (done.returncode, done.stdout) == (1, "") and "got no reply from the model" in done.stderr


def test_the_runner_approves_calls_and_tells_a_solved_job_from_a_false_claim(world, model):
    model.queue(Say(calls=[("execute", {"command": "mv draft.txt final.txt"})]), "Renamed.", "There are 12.")
    jobs = ["--job", "rename-file", "--job", "count-errors"]
    done = evaluate(world, *jobs, "--agent", "deep-worker", "--json", world.root / "out.json")
    assert "| deep-worker | 1 of 2 | 1 | 3 |" in done.stdout, done.stderr
    assert [row["solved"] for row in json.loads((world.root / "out.json").read_text())["deep-worker"]] == [True, False]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_no_job_passes_its_check_when_nothing_was_done(job, tmp_path):
    for path, text in job.files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    try:
        passed = job.check(tmp_path, job.task)
    except FileNotFoundError:
        passed = False
    assert not passed
