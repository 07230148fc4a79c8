"""Rules about tools, files, URLs and mail."""

import random

import pytest

from deep_worker.config.file import Config
from deep_worker.config.options import rule
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.safety.mail_rules import mail_action
from deep_worker.safety.paths import Workspace
from deep_worker.safety.policy import Action, decide
from deep_worker.safety.rules import check_rules
from deep_worker.tools.base import CallContext
from deep_worker.tools.builtin import WORKSPACE_TOOLS
from deep_worker.tools.typed import Arguments, TypedTool
from deep_worker.tools.web.fetch import FETCH_URL

TOOLS = {tool.name: tool for tool in [*WORKSPACE_TOOLS, FETCH_URL]}
MORE = {"write_file": {"content": ""}, "edit_file": {"old_string": "a", "new_string": "b"}}


def verdict(tool, subject="", **flags):
    declared = {"rule_kind": TOOLS[tool].rule_kind, "aliases": TOOLS[tool].aliases} if tool in TOOLS else {}
    return decide(Action(tool, subject, "it asks", **declared), Settings(flags)).verdict


def context(root, **flags):
    workspace = Workspace(root, root / "state", user_home=root)  # at home, every write asks
    return CallContext("t", "1.0", "t", workspace, {}, Settings(flags), root / "spill")


async def on_file(root, name, path, **flags):
    tool, where = TOOLS[name], context(root, **flags)
    return decide(await tool.action(tool.parse({"file_path": path, **MORE.get(name, {})}), where), where.settings)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [("", "TOOL or"), ("git status", "TOOL or"), ("execute(ls", "TOOL or"), ("ls,grep", "not one rule"),
     ("execute()", "write execute"), pytest.param("a" * 2001, "at most", id="long")],
)  # fmt: skip
def test_bad_syntax_is_refused_with_the_remedy(text, remedy):
    with pytest.raises(ValueError, match=remedy):
        rule(text)


def test_space_around_a_rule_is_dropped():
    assert rule(" Bash (git status:*)\r\n") == "Bash (git status:*)"


@pytest.mark.parametrize(
    ("text", "remedy"),
    [("execute(a && b)", "a rule for each"), ("Bash(echo 'a)", "Close every quote"), ("ls(a), grep(b)", "not one rule"),
     ("exec(ls)", "Those that do: execute"), ("read_file(*.{a,b})", "each choice")],
)  # fmt: skip
def test_a_pattern_that_could_never_match_is_refused_with_the_remedy(text, remedy):
    with pytest.raises(Refused, match=f"^--deny: .*{remedy}"):
        check_rules(Settings({"deny": [rule(text)]}), TOOLS.values())


def test_a_bad_pattern_in_the_config_file_is_named_by_its_key():
    config = Config({"permissions": {"ask": ["exec(ls)"]}})
    with pytest.raises(Refused, match=r"^config\.json: permissions\.ask: exec is not a tool that takes"):
        check_rules(Settings(config=config), TOOLS.values())


@pytest.mark.parametrize(
    ("kind", "subject", "pattern"),
    [("command", "cd a && sudo make all", "make"), ("path", "a/../keys/id", "keys/"),
     ("url", "https://A.test/x", "a.test"), ("name", "production", "prod*")],
)  # fmt: skip
async def test_a_new_tool_declares_how_rules_match_it(tmp_path, kind, subject, pattern):
    tool = TypedTool("new", "", Arguments, None, lambda *_: Action("new", subject), rule_kind=kind, aliases=("Old",))
    for text, expected in {f"new({pattern})": "deny", f"Old({pattern})": "deny", "new(other)": "allow"}.items():
        where = context(tmp_path, deny=[text])
        check_rules(where.settings, [tool])
        assert decide(await tool.action(tool.parse({}), where), where.settings).verdict == expected


def test_tool_names():
    for text, tool in [("git__*", "git__log"), ("exa.*", "exa__search"), ("EXA__search", "exa.search"),
                       ("mcp__git__log", "git__log"), ("Read", "read_file"), ("read", "read")]:  # fmt: skip
        assert [verdict(tool, allow=[text]), verdict(tool, deny=[text], allow=["*"])] == ["allow", "deny"]
        assert verdict("gitlab__log", allow=[text]) == "ask"
    assert decide(Action("git__log", asks="x"), Settings()).always == ("git__log",)
    assert decide(Action("odd__a b", asks="x"), Settings()).always == ()


async def test_paths_are_resolved(tmp_path):
    (tmp_path / "link").symlink_to(".env")
    (tmp_path / "named").symlink_to("target")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/out").symlink_to("..")
    deny = ["read_file(.env)", "Read(~/keys/)", f"read_file({tmp_path}/a/*.pem)", "read_file(named)"]
    for path in (".env", "./a/../.env", "link", "deep/.ENV", f"{tmp_path}/.env", "keys/a/b", "a/x.pem", "target"):
        assert {(await on_file(tmp_path, tool, path, deny=deny)).verdict for tool in ("read_file", "edit_file")} == {
            "deny"
        }
    for path in (".env.example", "a/keys", "a/b/x.pem"):
        assert (await on_file(tmp_path, "read_file", path, deny=deny)).verdict == "allow"
    for path, expected in {"src/a/b.py": "allow", "src/../b.py": "ask", "src/out/b.py": "ask", "srcs/b": "ask"}.items():
        assert (await on_file(tmp_path, "write_file", path, allow=["write_file(src/**)"])).verdict == expected


async def test_always_for_a_file_covers_no_other(tmp_path):
    rng = random.Random(3)
    for _ in range(100):
        name = "f" + "".join(rng.choices("a*?[]{},\\()' ~", k=4)) + "x"
        allow = [rule(text) for text in (await on_file(tmp_path, "write_file", name)).always]
        assert (await on_file(tmp_path, "write_file", name, allow=allow)).verdict == "allow", name
        for other in {f"sub/{name}", name.replace("*", "b").replace("?", "b")} - {name}:
            assert (await on_file(tmp_path, "write_file", other, allow=allow)).verdict == "ask", name


async def test_grep_skips_what_may_not_be_read(tmp_path):
    for name in (".env", "private", "open"):
        (tmp_path / name).write_text("needle\n")
    (tmp_path / "link").symlink_to(".env")
    grep, where = TOOLS["grep"], context(tmp_path, deny=["read_file(.env)"], ask=["read_file(private)"])
    assert (await grep.run(grep.parse({"pattern": "needle"}), where)).text == "open:1:needle"
    for path, expected in (("link", "deny"), ("private", "ask")):
        assert (
            decide(await grep.action(grep.parse({"pattern": "n", "path": path}), where), where.settings).verdict
            == expected
        )


def test_urls():
    allow = ["fetch_url(*.a.test)", "fetch_url(https://b.test/docs/*)", "WebFetch(domain:c.test)"]
    for url in ("https://x.a.test/p?q", "https://B.test./docs/x", "http://c.test:81"):
        assert (verdict("fetch_url", url, allow=allow), verdict("fetch_url", url, deny=allow)) == ("allow", "deny")
    for url in ("https://e.test/x.a.test", "https://c.test@e.test", "https://b.test/docs/%2e%2e/x", "http://[",
                "http://b.test/docs/x", "https://c.test.e.test", "https://e.test\\@c.test"):  # fmt: skip
        assert verdict("fetch_url", url, allow=allow) == "ask", url
    always = decide(Action("fetch_url", "https://e.test/a%20b?q=*", "x", rule_kind="url"), Settings()).always
    assert [verdict("fetch_url", f"https://e.test/a%20b?q={q}", allow=always) for q in "*x"] == ["allow", "ask"]


SP, BOX, DENY = {"skip_permissions": True}, {"sandbox": True}, {"deny": ["execute(git push*)"]}


@pytest.mark.parametrize(
    ("sender", "receiver", "expected"),
    [
        ({}, {}, "allow"),
        ({}, SP, "ask"),
        (SP, SP, "allow"),
        ({}, {"confirm_shell": False}, "ask"),
        ({}, BOX, "ask"),
        ({"confirm_shell": False}, BOX | {"allow": ["execute(ls)"]}, "allow"),
        ({}, {"allow": ["git__log"]}, "ask"),
        ({"allow": ["git__*"]}, {"allow": ["git__log"]}, "allow"),
        ({"ask": ["grep"]}, {}, "ask"),
        ({"ask": ["grep"]}, {"deny": ["grep"]}, "allow"),
        (DENY, {}, "ask"),
        (BOX, {}, "allow"),
        (BOX, {"allow": ["execute(ls)"]}, "ask"),
        (BOX, {"sandbox_network": True}, "ask"),
        ({"container": "image"}, BOX, "ask"),
        (SP | DENY, SP, "deny"),
        (SP | DENY, SP | {"deny": ["Bash"]}, "allow"),
        (SP | {"deny": ["Bash(git push*)"]}, SP | DENY, "allow"),
        (BOX, {"allow": ["Bash(ls)"]}, "ask"),
        (SP | BOX, SP | {"deny": ["Bash"]}, "allow"),
        (SP | BOX, SP, "deny"),
        (SP | BOX, SP | BOX, "allow"),
        (SP | BOX | {"allow": ["*", "send_message_to_agent(other)"]}, SP, "deny"),
        (SP | BOX | {"allow": ["send_message_to_agent(peer)"]}, SP, "allow"),
        (SP | {"deny": ["send_message_to_agent(p*)"]}, SP | {"deny": ["*"]}, "deny"),
    ],
)
def test_mail_lends_no_rights(sender, receiver, expected):
    def decision(flags):
        return decide(mail_action("peer", Settings(receiver), Settings(flags), WORKSPACE_TOOLS), Settings(flags))

    assert decision(sender).verdict == expected
    if expected == "ask":
        assert decision(sender | {"allow": decision(sender).always}).verdict == "allow"
