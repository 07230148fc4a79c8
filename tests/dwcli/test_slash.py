"""Each slash command, typed into the real client in a pseudo-terminal."""

import json
import threading

from deep_worker.store.reader import list_threads
from tests.fakes.model_server import Say
from tests.on_disk import on_disk
from tests.terminal import CTRL_C
from tests.tools.mcp.servers import plain, write_servers
from tests.world import eventually

KEY = "made-up-0123456789-abcd"
PASTE_ON, PASTE_OFF = "\x1b[?2004h", "\x1b[?2004l"


def at_prompt(screen):
    """The prompt asks for bracketed paste whenever it takes the keyboard."""
    screen._until(lambda: screen.raw.rfind(PASTE_ON) > screen.raw.rfind(PASTE_OFF), "the prompt never came back")


def do(screen, line, *expected):
    """Type a line, and wait until each text shows once more than it did."""
    at_prompt(screen)
    before = [screen.text.count(text) for text in expected]
    screen.enter(line)
    for text, count in zip(expected, before, strict=True):
        screen._until(lambda text=text, count=count: screen.text.count(text) > count, f"{line}: no {text!r}")


def threads(world):
    """What `dwcli list` would show, newest first."""
    return list_threads(world.home.agents())[0]


def turn(world, screen, model, message):
    """Send a message, and return its finished thread's id."""
    model.queue(answer := f"Reply {len(model.requests)} ends.")
    do(screen, message, answer)
    return world.until_status(threads(world)[0]["thread_id"], "completed")["thread_id"]


def inputs(request):
    return [message["text"] for message in request.messages if message["role"] == "user"]


def test_moving_between_threads_and_working_on_their_history(world, model, terminal):
    screen = terminal()
    do(screen, "/help", "/turn-ending", "/mcp", "Tab completes")
    do(screen, "/hepl", "Did you mean /help?")
    do(screen, "/steps", "empty so far")
    model.queue(Say(calls=[("ls", {"path": "."})]))
    first = turn(world, screen, model, "it's [red]about walruses")
    do(screen, "/steps", "ls .", "2 steps: ", " ms")
    do(screen, "/new", "New thread.")
    turn(world, screen, model, "/etc/hosts is a path")
    assert inputs(model.requests[-1]) == ["/etc/hosts is a path"]
    do(screen, "/list", first, "it's [red]about walruses", "Switch with")
    do(screen, "/search it's walruses", f"default  {first}  step")
    do(screen, "/resume ffffff", "starts with 'ffffff'")
    do(screen, f"/resume {first[:6]}", "Reply 0 ends.")
    assert turn(world, screen, model, "more") == first

    do(screen, "/export", f"{first}.md")
    assert "about walruses" in (world.workspace / f"{first}.md").read_text()
    do(screen, "/export", "exists already")
    do(screen, "/export 'my copy.json'", "work/my copy.json")
    do(screen, "/export pdf", f"{first}.pdf")
    assert (world.workspace / f"{first}.pdf").read_bytes().startswith(b"%PDF")
    assert json.loads((world.workspace / "my copy.json").read_text())
    do(screen, "/fork 2", "Forked with 2 steps")
    fork = turn(world, screen, model, "another way")
    assert fork != first and inputs(model.requests[-1]) == ["it's [red]about walruses", "another way"]
    do(screen, "/summarize", "Summarised ")
    assert "walruses" in (world.state / "default" / "summaries" / f"{fork}.md").read_text()
    do(screen, "/usage", "Total over the last 30 days")
    do(screen, "/usage --days 1 --help", "how far back")
    do(screen, "/exit")
    assert screen.exit_code() == 0

    screen = terminal()
    screen.see("another way")  # the fork became the main thread
    do(screen, "/prune 7d", "Nothing to remove.")
    do(screen, "/prune 2999-01-01", "add --force")
    do(screen, "/prune 2999-01-01 --force", "Dry run", "[y/N]")
    do(screen, "n", "Nothing was removed.")
    assert len(world.cli_json("list")) == 3
    do(screen, "/prune 2999-01-01 --force", "[y/N]")
    do(screen, "y", "is gone")
    assert world.cli_json("list") == []
    turn(world, screen, model, "afresh")
    assert inputs(model.requests[-1]) == ["afresh"]
    sent = len(screen.raw)
    do(screen, "/clear")
    screen._until(lambda: "\x1b[2J" in screen.raw[sent:], "the screen was never cleared")


def test_the_model_changes_in_mid_turn_across_providers(world, model, terminal):
    hold = threading.Event()
    model.queue(Say("Looking around now.", calls=[("ls", {"path": "."})], thinking="Hmm.", hold=hold), "Seen it.")
    screen = terminal("--model", "anthropic:claude-sonnet-5-6")
    do(screen, "look", "Looking")
    do(screen, "/model deepseek:deepseek-flash", "/config set apiKeys.deepseek", "The model stays")
    do(screen, "/model ollama:qwen3:8b", "now uses ollama:qwen3:8b, from its next step")
    hold.set()
    screen.see("Seen it.")
    turn(world, screen, model, "again")  # the launch flag must not come back with a message
    assert [message["role"] for message in model.requests[1].messages] == ["user", "assistant", "tool"]
    do(screen, "/new", "New thread.")
    turn(world, screen, model, "elsewhere")

    model.tell_window, model.models = True, ["fake-model", "picked-model"]
    do(screen, "/model openai-compatible pick", "picked-model")
    do(screen, "", "now uses openai-compatible:picked-model")
    turn(world, screen, model, "and this")
    do(screen, "/model anthropic:claude-opus-5-6 --default", "Saved as the default")
    turn(world, screen, model, "and back")
    assert [(request.protocol, request.body["model"]) for request in model.requests] == [
        ("anthropic", "claude-sonnet-5-6"),
        *[("chat", "qwen3:8b")] * 3,
        ("chat", "picked-model"),
        ("anthropic", "claude-opus-5-6"),
    ]
    assert inputs(model.requests[-1]) == ["elsewhere", "and this", "and back"]
    assert json.loads(world.home.config.read_text()) == {"provider": "anthropic", "model": "claude-opus-5-6"}


def test_the_effort_changes_for_the_thread(world, model, terminal):
    screen = terminal("--model", "ollama:qwen3", "--effort", "low")
    do(screen, "/effort hard", "/effort LEVEL")
    do(screen, "/effort high", "now uses the effort high")
    turn(world, screen, model, "think")
    do(screen, "/effort default", "now uses the default effort")
    turn(world, screen, model, "as you like")
    assert [request.body.get("reasoning_effort") for request in model.requests] == ["high", None]


def test_settings_and_what_the_agent_works_with(world, model, terminal):
    skill = world.root / "skills" / "bake"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: bake\ndescription: Makes [bold]bread\n---\nKnead.")
    servers = write_servers(world.root / "mcp.json", oven=plain())
    world.dw("cook", "-sp", "--skills", skill.parent, "--mcp-config", servers)
    model.queue("Cooked before.")
    earlier = world.cli_json("run", "--agent", "cook", "warm up")["thread_id"]
    screen = terminal("default", "--deny", "execute")  # a flag for this agent must not follow to another
    do(screen, f"/resume {earlier}", "Cooked before.")
    do(screen, "/skills", "Makes [bold]bread")
    do(screen, "/mcp", "oven (stdio)", "oven__")
    do(screen, "/jobs", "no background jobs")
    do(screen, "/turn-ending file_report:filed", "turn_ending_tool_not_found")
    assert world.cli_json("turn-ending", "cook")["specs"] == ["file_report:filed"]

    do(screen, "/config set maxSteps 1", "maxSteps = 1")
    model.queue(Say(calls=[("execute", {"command": "sleep 300", "server": True})]), "Went on.")
    do(screen, "rise")
    eventually(lambda: [row for row in threads(world) if row["status"] == "paused"])
    do(screen, "/jobs", "running", "latest one's output")
    do(screen, "/agents", "IN ALL", "paused: warm up")
    do(screen, "/resume", "Went on.")

    model.tell_window, model.keys = True, {KEY}
    do(screen, "/config set apiKeys.deepseek wrong-0123456789", "Nothing was saved")
    do(screen, "/config set apiKeys.deepseek", "Key for deepseek:")
    screen.press(CTRL_C)
    screen.see("Nothing was changed.")
    assert "apiKeys" not in json.loads(world.home.config.read_text())
    do(screen, "/config set apikeys.DeepSeek", "Key for deepseek:")
    do(screen, KEY, "apiKeys.deepseek = ****abcd")
    assert KEY not in screen.raw
    do(screen, "/config show", "apiKeys.deepseek = ****abcd", "confirmShell")
    do(screen, "/caps", "apiKeys.exa", "4 of 22")
    do(screen, f"/config set apiKeys.exa '{KEY}'", "apiKeys.exa = ****abcd")
    do(screen, f"/config set apiKeys.transcription {KEY}", "apiKeys.transcription = ****abcd")
    do(screen, "/caps", "8 of 22")
    do(screen, "/exit")
    assert screen.exit_code() == 0
    assert "-0123456789" not in screen.text
    holders = [path for path in world.state.rglob("*") if path.is_file() and b"-0123456789" in on_disk(path)]
    assert holders == [world.home.config]
