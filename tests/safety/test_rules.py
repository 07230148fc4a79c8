"""Rules about tools, files, URLs and mail."""

import random

import pytest

from deep_worker.config.options import rule
from deep_worker.config.settings import Settings
from deep_worker.safety.mail_rules import mail_action
from deep_worker.safety.paths import Workspace
from deep_worker.safety.policy import Action, decide
from deep_worker.tools.base import CallContext
from deep_worker.tools.builtin import WORKSPACE_TOOLS

TOOLS = {tool.name: tool for tool in WORKSPACE_TOOLS}
MORE = {"write_file": {"content": ""}, "edit_file": {"old_string": "a", "new_string": "b"}}


def verdict(tool, subject="", **flags):
    return decide(Action(tool, subject, "it asks"), Settings(flags)).verdict


def context(root, **flags):
    workspace = Workspace(root, root / "state", user_home=root)  # at home, every write asks
    return CallContext("t", "1.0", "t", workspace, {}, Settings(flags), root / "spill")


def on_file(root, name, path, **flags):
    tool, where = TOOLS[name], context(root, **flags)
    return decide(tool.action(tool.parse({"file_path": path, **MORE.get(name, {})}), where), where.settings)


def test_a_rule_that_could_never_match_is_refused_with_the_remedy():
    for text, remedy in {
        "": "TOOL or", "git status": "TOOL or", "execute(ls": "TOOL or", "ls,grep": "not one rule",
        "execute()": "write execute", "execute(a && b)": "a rule for each", "execute(echo 'a)": "Close every quote",
        "exec(ls)": "Those that do: execute", "read_file(*.{a,b})": "each choice", "a" * 2001: "at most",
    }.items():  # fmt: skip
        with pytest.raises(ValueError, match=remedy):
            rule(text)
    assert rule(" Bash (git status:*)\r\n") == "Bash (git status:*)"


def test_tool_names():
    for text, tool in [("git__*", "git__log"), ("exa.*", "exa__search"), ("EXA__search", "exa.search"),
                       ("mcp__git__log", "git__log"), ("Read", "read_file"), ("read", "read")]:  # fmt: skip
        assert [verdict(tool, allow=[text]), verdict(tool, deny=[text], allow=["*"])] == ["allow", "deny"]
        assert verdict("gitlab__log", allow=[text]) == "ask"
    assert decide(Action("git__log", asks="x"), Settings()).always == ("git__log",)
    assert decide(Action("odd__a b", asks="x"), Settings()).always == ()


def test_paths_are_resolved(tmp_path):
    (tmp_path / "link").symlink_to(".env")
    (tmp_path / "named").symlink_to("target")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/out").symlink_to("..")
    deny = ["read_file(.env)", "Read(~/keys/)", f"read_file({tmp_path}/a/*.pem)", "read_file(named)"]
    for path in (".env", "./a/../.env", "link", "deep/.ENV", f"{tmp_path}/.env", "keys/a/b", "a/x.pem", "target"):
        assert {on_file(tmp_path, tool, path, deny=deny).verdict for tool in ("read_file", "edit_file")} == {"deny"}
    for path in (".env.example", "a/keys", "a/b/x.pem"):
        assert on_file(tmp_path, "read_file", path, deny=deny).verdict == "allow"
    for path, expected in {"src/a/b.py": "allow", "src/../b.py": "ask", "src/out/b.py": "ask", "srcs/b": "ask"}.items():
        assert on_file(tmp_path, "write_file", path, allow=["write_file(src/**)"]).verdict == expected


def test_always_for_a_file_covers_no_other(tmp_path):
    rng = random.Random(3)
    for _ in range(100):
        name = "f" + "".join(rng.choices("a*?[]{},\\()' ~", k=4)) + "x"
        allow = [rule(text) for text in on_file(tmp_path, "write_file", name).always]
        assert on_file(tmp_path, "write_file", name, allow=allow).verdict == "allow", name
        for other in {f"sub/{name}", name.replace("*", "b").replace("?", "b")} - {name}:
            assert on_file(tmp_path, "write_file", other, allow=allow).verdict == "ask", name


async def test_grep_skips_what_may_not_be_read(tmp_path):
    for name in (".env", "private", "open"):
        (tmp_path / name).write_text("needle\n")
    (tmp_path / "link").symlink_to(".env")
    grep, where = TOOLS["grep"], context(tmp_path, deny=["read_file(.env)"], ask=["read_file(private)"])
    assert (await grep.run(grep.parse({"pattern": "needle"}), where)).text == "open:1:needle"
    for path, expected in (("link", "deny"), ("private", "ask")):
        assert (
            decide(grep.action(grep.parse({"pattern": "n", "path": path}), where), where.settings).verdict == expected
        )


def test_urls():
    allow = ["fetch_url(*.a.test)", "fetch_url(https://b.test/docs/*)", "WebFetch(domain:c.test)"]
    for url in ("https://x.a.test/p?q", "https://B.test./docs/x", "http://c.test:81"):
        assert (verdict("fetch_url", url, allow=allow), verdict("fetch_url", url, deny=allow)) == ("allow", "deny")
    for url in ("https://e.test/x.a.test", "https://c.test@e.test", "https://b.test/docs/%2e%2e/x", "http://[",
                "http://b.test/docs/x", "https://c.test.e.test", "https://e.test\\@c.test"):  # fmt: skip
        assert verdict("fetch_url", url, allow=allow) == "ask", url
    always = decide(Action("fetch_url", "https://e.test/a%20b?q=*", "x"), Settings()).always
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
        (SP | DENY, SP, "deny"),
        (SP | DENY, SP | {"deny": ["Bash"]}, "allow"),
        (SP | BOX, SP, "deny"),
        (SP | BOX, SP | BOX, "allow"),
        (SP | BOX | {"allow": ["*", "send_message_to_agent(other)"]}, SP, "deny"),
        (SP | BOX | {"allow": ["send_message_to_agent(peer)"]}, SP, "allow"),
        (SP | {"deny": ["send_message_to_agent(p*)"]}, SP | {"deny": ["*"]}, "deny"),
    ],
)
def test_mail_lends_no_rights(sender, receiver, expected):
    def decision(flags):
        return decide(mail_action("peer", Settings(receiver), Settings(flags)), Settings(flags))

    assert decision(sender).verdict == expected
    if expected == "ask":
        assert decision(sender | {"allow": decision(sender).always}).verdict == "allow"
