"""`/context`, typed into the real client."""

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
