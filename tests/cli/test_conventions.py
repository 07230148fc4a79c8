import json
import subprocess

from deep_worker.config.settings import Settings, merge
from tests.fakes.model_server import Say
from tests.terminal import Terminal
from tests.world import BIN


def test_slips_get_a_suggestion_and_start_nothing(world):
    slips = {
        ("deep-worker", "--rm", "abcd"): "Did you mean -rm?",
        ("deep-worker", "a", "--sandbx"): "Did you mean --sandbox?",
        ("deep-worker", "--dry-run"): "goes with -rm or --remove-before",
        ("dwcli", "run", "--budgte=2", "go"): "Did you mean --budget?",
        ("dwcli", "help", "lsit"): "Did you mean list?",
    }
    for argv, hint in slips.items():
        assert hint in world.run(*argv, code=2).stderr
    assert not world.client.running()


def test_a_flag_typed_without_its_dashes_creates_no_agent(world):
    terminal = Terminal([BIN / "deep-worker", "status"], world.env, world.workspace, forks=world.forks)
    assert terminal.exit_code() == 2 and "Did you mean --status?" in terminal.text
    assert not world.client.running()


def test_help_shows_examples(world):
    assert "examples:\n  dwcli run" in world.cli("run", "--help").stdout and not world.client.running()


def test_tables_and_tab_completion(world):
    thread = world.cli_json("run", "漢字のとても長い題名" * 5)["thread_id"]
    terminal = Terminal([BIN / "dwcli", "list"], world.env, world.workspace, columns=80, forks=world.forks)
    assert terminal.exit_code() == 0 and len(terminal.text.splitlines()) == 2 and terminal.text.endswith("…")

    lines = {
        "dwcli de": ["default", "demo", "deny"],
        "dwcli wait ''": [thread],
        "dwcli run --bud": ["--budget"],
        "dwcli export x --as h": ["html"],
        "dwcli config s": ["set", "show"],
        "deep-worker --stop d": ["default"],
        "deep-worker a --provider ol": ["ollama"],
        "deep-worker a --dir ''": [],
    }
    ask = 'COMP_WORDS=({}); COMP_CWORD=$((${{#COMP_WORDS[@]}}-1)); _deep_worker; echo "${{COMPREPLY[@]}}"'
    script = "\n".join(['eval "$(dwcli completion bash)"', *map(ask.format, lines)])
    done = subprocess.run(["bash", "-c", script], env=world.env, capture_output=True, text=True, check=True)
    assert [line.split() for line in done.stdout.splitlines()] == list(lines.values()) and not done.stderr


def test_the_doctor_names_each_fault_with_its_remedy(world, model):
    def problems(code, **options):
        found = json.loads(world.dw("--doctor", "--format", "json", code=code, **options).stdout)
        return " ".join(finding["text"] for finding in found if finding["level"] == "problem")

    assert not problems(0) and not world.client.running()
    world.dw("broken")
    world.cli("run", "--agent", "broken", "hi")
    world.dw("--shutdown")
    (world.state / "broken" / "checkpoints.db").write_bytes(b"not a database" * 100)
    world.write_config(maxSteps="many")
    world.home.config.chmod(0o644)
    said = problems(1)
    assert "maxSteps" in said and "--doctor --repair" in said
    world.write_config()
    model.keys, model.tell_window = {"another-key"}, True
    said = problems(1, env={"DEEP_WORKER_PROVIDER": "anthropic"})
    assert "chmod 600" in said and "key" in said.lower() and world.env["ANTHROPIC_API_KEY"] not in said


def test_run_shows_setup_warnings_and_takes_edited_tools(world, model):
    for word in ("one", "two"):
        (world.workspace / "t.py").write_text(f"def value() -> str:\n    return '{word}'\n")
        model.queue(Say(calls=[("value", {})]), lambda request: request.last_text)
        done = world.cli("run", "-sp", "--tools", "t:value", "--turn-ending-tool", "typo", "go")
        assert done.stdout == f"{word}\n" and "Warning: turn_ending_tool_not_found name=typo" in done.stderr


def test_a_later_flag_never_lifts_a_guard_unseen(world, model):
    closed = Settings(merge({"sandbox_network": True}, {"sandbox_network": False}))
    assert closed.sandbox and not closed.sandbox_network
    assert not Settings(merge({"sandbox_network": True}, {"sandbox": False})).sandbox
    assert "one rule" in world.dw("a", "--deny", "read_file(.env); write_file(.env)", code=2).stderr
    world.dw("a", "--deny", "ls", "--base-url", f"{model.url}/elsewhere")
    assert "--deny ls" in world.dw("a", "--restart", "--deny", "grep", "--model", "anthropic:claude-opus-5-6").stderr
    world.cli("run", "--agent", "a", "--deny", "glob", "go")  # at Anthropic's own address, not at the old provider's
    model.queue(Say(calls=[("glob", {"pattern": "*"}), ("grep", {"pattern": "x"})]))
    thread = world.cli_json("run", "--agent", "a", "--continue", "--deny", "execute", "go")["thread_id"]
    assert [m["status"] for m in world.history(thread) if m["role"] == "tool"] == ["denied", "denied"]


def test_the_three_states_of_web_search(world, model):
    keyless = {"ANTHROPIC_API_KEY": None}
    assert "no back end" in world.dw("a", "--enable-web-search", env=keyless, code=1).stderr
    assert "no back end" in world.dw("a", env=keyless).stderr
    assert "no back end" not in world.cli("run", "--agent", "a", "go").stderr
    assert not world.dw("b", "--disable-web-search").stderr
    world.cli("run", "--agent", "b", "go")
    world.cli("run", "--deny", "openalex.*", "go")
    assert ["web_search" in request.tool_names for request in model.requests] == [False, False, True]
    assert [b"openalex" in request.raw for request in model.requests] == [True, True, False]


def test_a_capability_is_shown_by_its_dotted_name_everywhere(world, model):
    model.queue(Say(calls=[("openalex__works", {"query": "graphene"})]))
    asked = world.cli("run", "--ask", "openalex.works", "look", code=3)
    (approval,) = world.cli_json("approvals")
    thread = approval["thread_id"]
    views = [world.cli(*words, thread).stdout for words in (["history"], ["replay"], ["export", "--as", "md"])]
    for text in (asked.stderr, approval["tool"], *views):
        assert "openalex.works" in text and "openalex__works" not in text
