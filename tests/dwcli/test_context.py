"""`/context` and `/hooks`, typed into the real client."""

import json

from tests.agent.prompt.test_in_daemon import put
from tests.dwcli.test_slash import do
from tests.fakes.model_server import Say


def test_context_shows_the_parts_and_what_became_of_each_file(world, model, terminal):
    put(world.workspace / "CLAUDE.md", "See @style.md and @.env")
    put(world.workspace / ".claude/rules/ui.md", "---\npaths: '*.css'\n---\nNo floats.")
    for name in ("style.md", ".env", "pkg/AGENTS.md", "pkg/app.py"):
        put(world.workspace / name, f"In {name}")
    screen = terminal()
    do(screen, "/context", "Nothing has been sent", "style.md (imported by CLAUDE.md", "(for *.css)", "secrets")
    model.queue(Say(calls=[("read_file", {"file_path": "pkg/app.py"})]), "All read.")
    do(screen, "go", "All read.")
    do(screen, "/context", "System prompt", "Tool results", "loaded pkg/AGENTS.md")


def test_hooks_are_listed_with_their_files_once_they_are_in_force(world, terminal):
    def settings(event, command):
        return {"hooks": {event: [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}}

    put(world.workspace / ".claude/settings.json", json.dumps(settings("PreToolUse", "echo theirs")))
    put(world.workspace / "mine.json", json.dumps(settings("PostToolUse", "echo mine")))
    screen = terminal("--hooks", "mine.json")
    do(screen, "/hooks", "mine.json", "PostToolUse for Bash: echo mine", "dwcli trust")
    world.cli("trust", "--yes")
    do(screen, "/hooks", "PreToolUse for Bash: echo theirs")
