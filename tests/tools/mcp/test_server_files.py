"""Reading other programs' server files, and naming tools."""

import json
import random
import re

import pytest

from deep_worker.errors import Refused
from deep_worker.tools.mcp.config import load_servers
from deep_worker.tools.mcp.listing import wire_name
from tests.tools.mcp.servers import write_servers

ENV = {"HOME": "/home/u", "TOKEN": "made-up-token", "EMPTY": "", "NESTED": "${TOKEN}"}


@pytest.fixture
def load(tmp_path):
    return lambda **servers: load_servers([write_servers(tmp_path / "mcp.json", **servers)], ENV, str(tmp_path))


def test_variables_secrets_and_disabled_servers(load, tmp_path):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbf# note\r\n\r\nexport A="b # c"\r\nPORT=1 # why\r\nB = d#e\r\n')
    args = ["${workspaceFolder}${/}x", "${EMPTY:-a}", "${NO:-}", "${userHome}", "${NESTED}", "$HOME", "${AUTH}", 8]
    env = {"AUTH": "Bearer ${env:TOKEN}", "PORT": 80, "KEY_FILE": str(tmp_path), "DB": "pg://u:made-up-pw@h/d"}
    local, remote, unset = load(
        local={"command": "~/bin/s", "args": args, "env": env, "envFile": ".env"},
        off={"command": "x", "disabled": True},
        off_too={"enabled": "False"},
        remote={"type": "Streamable-HTTP", "url": " http://127.0.0.1/?api_key=made-up-key", "headers": {"A": "b"}},
        unset={"url": "${BASE}/mcp"},
    )
    assert local.command == "/home/u/bin/s"
    assert local.args == (f"{tmp_path}/x", "a", "", "/home/u", "${TOKEN}", "$HOME", "${AUTH}", "8")
    assert [local.env[name] for name in ("A", "B", "PORT", "AUTH")] == ["b # c", "d#e", "80", "Bearer made-up-token"]
    assert (local.secrets, local.problem) == (("made-up-token", "made-up-pw"), "")
    assert (remote.transport, remote.secrets) == ("http", ("made-up-key",))
    assert "made-up" not in repr([local, remote])
    assert "BASE" in unset.problem


def test_a_default_password_and_a_setting_named_like_a_credential_are_no_secrets(load):
    plain = ["AUTH_METHOD", "OAUTH_REDIRECT_URI", "GIT_AUTHOR_NAME", "KEYCLOAK_REALM", "JIRA_PROJECT_KEY", "tokenType"]
    secret = ["Authorization", "KEYCLOAK_SECRET", "VAULT_SECRET_ID", "apiKey"]
    env = {name: f"value of {name}" for name in plain + secret} | {"DB_PASSWORD": "password"}
    (server,) = load(db={"command": "x", "args": ["postgresql://postgres:postgres@localhost/app"], "env": env})
    assert set(server.secrets) == {env[name] for name in secret}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_claude_codes_own_file_and_a_later_file(tmp_path, encoding):
    def commands(**servers):
        return {"mcpServers": {name: {"command": command} for name, command in servers.items()}}

    projects = {"/w": commands(b="é") | {"disabledMcpServers": ["c"]}, "/other": commands(d="other")}
    text = json.dumps(commands(a="user", b="user", c="user") | {"projects": projects}, indent=1, ensure_ascii=False)
    (first := tmp_path / ".claude.json").write_text(text, encoding, newline="\r\n")
    later = write_servers(tmp_path / "later.json", a={"command": "later"})
    assert [(s.name, s.command) for s in load_servers([str(first), later], {}, "/w")] == [("a", "later"), ("b", "é")]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("npx", "must be an object"),
        ({}, 'needs a "command"'),
        ({"command": ["a"]}, "must be text"),
        ({"command": "a", "args": "b c"}, "must be a list"),
        ({"command": "a", "args": ["\0"]}, "NUL"),
        ({"command": "a", "env": ["A=1"]}, "must be an object"),
        ({"command": "a", "envFile": "gone"}, "no such file"),
        ({"url": "localhost:80"}, "starts with http"),
        ({"url": "http://127.0.0.1", "headers": {"A": "b\r\nC: d"}}, "one line"),
    ],
)
def test_a_bad_server_is_refused_by_name(load, entry, words):
    with pytest.raises(Refused, match=f"'s' in .*mcp.json: .*{words}"):
        load(s=entry)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"mcpServers": [1]}', '{"mcpServers": {}', "[" * 9999], ids=len)
def test_a_bad_file_is_refused(tmp_path, text):
    (file := tmp_path / "mcp.json").write_text(text)
    with pytest.raises(Refused, match=r"mcp\.json: .*--mcp-config"):
        load_servers([str(file)], {}, "/w")


def test_any_entry_is_read_or_refused(load):
    rng = random.Random(1)
    keys = ["type", "command", "args", "env", "envFile", "cwd", "url", "headers", "disabled"]
    values = [
        None,
        True,
        1.5,
        "",
        "a",
        "http",
        "http://[",
        "http://127.0.0.1",
        "${",
        "\ud800",
        [],
        ["a"],
        [[]],
        {"a": {}},
    ]
    outcomes = set()
    for _ in range(500):
        try:
            servers = load(s={key: rng.choice(values) for key in rng.sample(keys, rng.randint(1, 3))})
        except Refused:
            outcomes.add("refused")
            continue
        assert all(server.command or server.url or server.problem for server in servers)
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_wire_names_are_legal_unique_and_fixed():
    rng = random.Random(2)

    def word():
        return "".join(rng.choices(["a", "_", "__", ".", "-", "1", "é", " ", "\n", "x" * 40], k=rng.randint(1, 3)))

    pairs = {(word(), word()) for _ in range(20_000)}
    names = {wire_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)
    assert wire_name("git", "git_status") == "git__git_status"
    assert wire_name("s", "a.b") == "s__a_b_a174b912ef"  # stored histories hold these names


@pytest.mark.parametrize(
    "text",
    [
        '{"$schema": "x", "s": {"url": "http://127.0.0.1/a//b,]"}}',
        '\ufeff{ // mine\r\n"inputs": [], /* " */ "servers": {"s": {"url": "http://127.0.0.1/a//b,]",},}, // end\n}',
        '{"editor.tabSize": 2, "mcp": {"servers": {"s": {"url": "http://127.0.0.1/a//b,]"}}}}',
    ],
    ids=["no wrapper", "VS Code", "its settings"],
)
def test_other_layouts_load(tmp_path, text):
    (file := tmp_path / "mcp.json").write_text(text)
    assert [(s.name, s.url) for s in load_servers([str(file)], {}, str(tmp_path))] == [("s", "http://127.0.0.1/a//b,]")]


@pytest.mark.parametrize("entry", [{"url": "${input:x}"}, {"command": "s", "env": {"KEY": "${input:x}"}}])
def test_an_input_of_vs_code_is_named(tmp_path, entry):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"servers": {"s": entry, "t": {"command": "t"}}}))
    needy, other = load_servers([str(file)], {}, str(tmp_path))
    assert "${input:x}" in needy.problem and not other.problem
