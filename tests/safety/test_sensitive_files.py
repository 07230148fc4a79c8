"""Tables of names and commands, on the policy's own functions."""

from deep_worker.config.settings import Settings
from deep_worker.safety.policy import Action, decide
from deep_worker.safety.secret_files import has_secret_name, is_private_key
from deep_worker.safety.shell.blocked import blocked_reason
from deep_worker.safety.shell.parser import parse
from deep_worker.safety.steering_files import what_it_steers


def test_names_of_secrets():
    secret = ".env a/.Env.production prod.env .env-old .ssh/work id_rsa tls.key .aws/credentials .npmrc secrets.yaml"
    plain = ".env.example .env.local.sample example.env .env/lib/a.py id_rsa.pub env.py secrets.py ca.pem key.ts"
    assert [name for name in f"{secret} {plain}".split() if has_secret_name([f"/w/{name}"])] == secret.split()


def test_a_key_is_known_by_its_content():
    assert is_private_key(b"Bag Attributes\r\n-----BEGIN RSA PRIVATE KEY-----\r\nabc")
    assert is_private_key(b'{"private_key": "-----BEGIN PRIVATE KEY-----\\nabc"}')
    assert not is_private_key(b'HEADER = "-----BEGIN PRIVATE KEY-----"\n')


def test_names_that_steer():
    steer = "a/Claude.local.md .agents/agents/a.md x/SKILL.md .husky/pre-push .VSCode/tasks.json .gitlab-ci.yml"
    plain = "agents.py .claude/worktrees/a/b.py .github/CODEOWNERS hooks/a.ts workflows/a.yml .envrc.example Makefile"
    assert [name for name in f"{steer} {plain}".split() if what_it_steers(f"/w/{name}")] == steer.split()


def test_text_piped_into_a_shell_is_checked():
    blocked = ["echo reboot | sh", "echo -e 'a\\nhalt' | sudo bash", "printf '%s\\n' a reboot | tee x | sh -s"]
    blocked += ["cat <<E | sh\nreboot\nE", "cat <<< reboot | sh"]
    fine = ["echo reboot | cat", "echo reboot; cat a | sh", "echo reboot | sh a.sh", "echo 'echo reboot' | sh"]
    assert [command for command in blocked + fine if blocked_reason(parse(command), "/w")] == blocked


def test_an_mcp_rule_names_a_server_and_none_of_our_tools():
    def denied(rule):
        tools = ("git__log", "gitlab__log", "execute", "exa.search")
        return [tool for tool in tools if decide(Action(tool), Settings({"deny": [rule]})).verdict == "deny"]

    assert (denied("mcp__git"), denied("mcp__*")) == (["git__log"], ["git__log", "gitlab__log"])


def test_a_saved_rule_with_no_workspace_holds_in_each():
    saved = ["execute(ls)", '"/a": execute(pwd)']
    assert Settings({"allow": saved, "dir": "/a"}).allow == ["execute(ls)", "execute(pwd)"]
    assert Settings({"allow": saved, "dir": "/a/b"}).allow == ["execute(ls)"]
