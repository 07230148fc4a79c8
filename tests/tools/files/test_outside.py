from dataclasses import replace

import pytest

from deep_worker.safety.policy import decide
from deep_worker.tools.base import ToolError


@pytest.fixture
def other(bench):
    (folder := bench.root.parent / "other").mkdir()
    (folder / "notes").write_text("hit")
    (folder / ".env").write_text("hit secret")
    return folder


async def judged(bench, name, **given):
    """Return the decision, and a function that then runs the same call."""
    tool = bench.tools[name]
    arguments = tool.parse(given)
    decision = decide(await tool.action(arguments, bench.context), bench.context.settings)
    return decision, lambda: tool.run(arguments, bench.context)


@pytest.mark.parametrize(("name", "pattern"), [("ls", "*"), ("glob", "*"), ("grep", "hit")])
async def test_a_search_outside_asks_and_then_works(bench, other, name, pattern):
    decision, run = await judged(bench, name, path="../other", pattern=pattern)
    assert decision.verdict == "ask" and decision.always == (f"{name}({other})",)
    assert "notes" in (text := (await run()).text) and "hit secret" not in text


async def test_with_nobody_to_ask_a_rule_must_name_the_path(bench, other):
    for allow, verdict in [([], "deny"), (["read_file"], "deny"), ([f"read_file({other})"], "allow")]:
        bench.set(skip_permissions=True, allow=allow, dir=str(bench.root))
        assert (await judged(bench, "read_file", file_path="../other/notes"))[0].verdict == verdict


async def test_a_secret_outside_is_named_as_one(bench, other):
    assert "secrets" in (await judged(bench, "read_file", file_path="../other/.env"))[0].reason


async def test_the_state_folder_stays_closed_in_a_search_from_above(bench):
    bench.put("state/token", "hit")
    _, run = await judged(bench, "grep", path="..", pattern="hit")
    assert "token" not in (await run()).text


async def test_a_link_that_changes_after_the_decision_opens_nothing(bench, other):
    path = bench.put("a")
    _, run = await judged(bench, "read_file", file_path="a")
    path.unlink()
    path.symlink_to(other / "notes")
    with pytest.raises(ToolError, match="outside the workspace"):
        await run()


async def test_an_added_folder_has_the_rules_of_the_workspace(bench, other):
    bench.context.workspace = replace(bench.context.workspace, added=(other,))
    for name, file, more, verdict in [
        ("read_file", "notes", {}, "allow"),
        ("read_file", ".env", {}, "ask"),
        ("write_file", "new", {"content": ""}, "allow"),
        ("write_file", "AGENTS.md", {"content": ""}, "ask"),
    ]:
        assert (await judged(bench, name, file_path=str(other / file), **more))[0].verdict == verdict
