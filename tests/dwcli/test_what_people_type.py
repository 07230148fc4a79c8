"""Piped input, times, transcripts and a bare `dwcli` mean what the user meant."""

import json
import os
import shlex
import subprocess
import threading

import pytest

from deep_worker.cli.flags import Parser, add_launch_flags
from tests.fakes.model_server import Say
from tests.transcripts.samples import record, save
from tests.world import BIN, eventually


def run_with(world, stdin):
    argv = [BIN / "dwcli", "run", "Review this"]
    return subprocess.Popen(argv, env=world.env, cwd=world.workspace, stdin=stdin, stderr=subprocess.PIPE, text=True)


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
def test_a_slow_command_in_a_pipeline_is_waited_for(world, model):
    world.client.ensure_daemon()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as slow:
        with run_with(world, slow.stdout) as run:
            assert "Waiting for" in run.stderr.readline()
            slow.stdin.write(b"at last")
            slow.stdin.close()
        assert "at last" in model.requests[0].last_text


def test_a_pipe_left_open_holds_nothing_up_and_late_input_is_a_failure(world, model):
    world.client.ensure_daemon()
    model.queue(Say("Looks fine.", hold=(hold := threading.Event())))
    with run_with(world, subprocess.PIPE) as run:
        eventually(lambda: model.requests)
        print("too late", file=run.stdin, flush=True)
        hold.set()
        assert run.wait(30) == 1 and "the model did not see it" in run.stderr.read()


def test_bare_dwcli_asks_before_it_joins_an_agent_of_another_folder(world, terminal):
    world.dw("elsewhere", cwd=world.user_home)
    screen = terminal()
    screen.see("Attach to which agent?")
    screen.enter("")
    screen.see("default · thread")


def test_a_schedule_with_a_dot_in_its_time_is_at_half_past_and_a_capital_m_is_no_interval(world):
    added = world.cli_json(
        "schedule", "add", "--agent", "default", "--at", "2090-03-01 09.30", "--timezone", "UTC", "x"
    )
    assert added["next_run"] == "2090-03-01T09:30:00.000Z"
    assert "ambiguous" in world.cli("schedule", "add", "--agent", "default", "--every", "1M", "x", code=2).stderr


def test_a_part_of_a_value_never_joins_the_task_but_piped_input_does(world, model):
    for line, remedy in [
        ("schedule add --agent default --at tomorrow 9am 'Sum it up'", "in quotes"),
        ("schedule add 'Sum it up' --agent default --at 5:30 PM", "in quotes"),
        ("schedule add --agent default --every 1h 30m sum it up", "in quotes"),
        ("run --command-timeout 30 minutes 'Build it'", "in quotes"),
        ("run --deny Edit 'Bash(git push *)' 'Look at it'", "--deny again"),
        ("run --deny Edit Write 'Look at it'", "--deny again"),
        ("run --attach a.png b.png 'Compare these'", "--attach again"),
    ]:
        assert remedy in world.cli(*shlex.split(line), code=2).stderr, line
    world.cli(
        "run", "--deny", "Edit", "--command-timeout", "30", "Review these", "a.py", "b.py", input="+ a new line\n"
    )
    assert "Review these a.py b.py\n\n<stdin>\n+ a new line\n</stdin>" in model.requests[0].last_text


def test_a_cutoff_with_a_dot_in_its_time_is_at_half_past(world):
    report = world.dw_json("--remove-before", "2026-01-31 18.30", env={"TZ": "UTC"})
    assert report["cutoff"] == "2026-01-31T18:30:00.000Z"


@pytest.mark.parametrize(("date", "cause"), [("01/02/2026", "ambiguous"), ("tomorrow 9am", "in the future")])
def test_a_doubtful_cutoff_is_refused_by_name(world, date, cause):
    assert cause in world.dw("--remove-before", date, code=2).stderr


def test_settings_take_their_units(world):
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}})
    world.dw("a", "--command-timeout", "90s", "--budget", "5 USD")
    saved = json.loads((world.state / "a" / "session_metadata.json").read_text())["settings"]
    assert (saved["command_timeout"], saved["budget"]) == (90, 5)


def test_an_import_keeps_the_conversation_and_all_that_was_typed_among_commands(world, model):
    slash = "<command-name>/{}</command-name>\n<command-message>x</command-message>\n<command-args>{}</command-args>"
    records = [
        record("c0", None, "user", slash.format("model", "opus")),
        record("u1", "c0", "user", "Count the files"),
        record("a1", "u1", "assistant", "Seven files.", "m1"),
        record("q", "a1", "attachment", attachment={"type": "queued_command", "prompt": "and the folders"}),
        record("c1", "q", "user", slash.format("review", "only the parser")),
        record("a2", "c1", "assistant", "It is fine.", "m2"),
        record("b1", "c0", "user", "<bash-input>git status</bash-input>"),
        record("b2", "b1", "user", "<bash-stdout>all clean</bash-stdout><bash-stderr></bash-stderr>"),
    ]
    world.dw("a", "--import-claude", save(world.root / "session.jsonl", records))
    world.cli("run", "--agent", "a", "--continue", "go on")
    sent = model.requests[0].raw.decode()
    said = [
        "/model opus",
        "Count the",
        "Seven",
        "the folders",
        "/review only the parser",
        "is fine",
        "!git",
        "all clean",
    ]
    assert sorted(said, key=sent.index) == said and "<command-" not in sent
    assert world.cli_json("list")[0]["title"] == "Count the files"


@pytest.mark.parametrize(
    "line",
    [
        "--budget 5 'Review these' a.md 'my notes.md'",
        "--deny Edit 'Explain this error:' 'no such file'",
        "--deny Edit rename 'old name' to new",
        "--budget 5 Fix 'the failing test'",
        "--budget 5 3 tests fail",
    ],
)
def test_a_task_in_several_words_may_follow_a_value(line):
    parser = Parser("dwcli run")
    parser.add_argument("task", nargs="+")
    add_launch_flags(parser)
    task = parser.read(argv := shlex.split(line)).task
    parser.refuse_spill(argv, task)
    assert task == argv[2:]
