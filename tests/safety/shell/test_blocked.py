"""These commands are only ever parsed."""

import random
import shlex

import pytest

from deep_worker.safety.shell import blocked as blocked_list
from deep_worker.safety.shell.parser import Redirect, parse
from deep_worker.safety.shell.words import Word


def blocked_reason(command, cwd=""):
    return blocked_list.blocked_reason(parse(command), cwd)


BLOCKED = [
    "rm -rf /", "rm -fr /*", "/bin/rm -r -f //", "rm / --recursive --force", "rm -Rf -- '/'", 'r"m" -rf "/"*',
    "\\rm -rf /tmp/..", "rm -rf /.", "rm -rf /{a,}", "rm >log -rf /", "r\\\nm -rf \\\n /", "$'\\x72m' -rf /",
    "wipefs -a /dev/sda",
    "mkfs /dev/sda", "mkfs.ext4 x", "dd bs=1 if=/dev/zero", "echo x > /dev/sda", "cat x >>//dev/nvme0n1p1",
    "tee /dev/vda", "cp x /dev/disk2", "dd of=/dev/sdb", "chmod -R 777 /", "chmod 0777 / --recursive",
    "chown -hR me .", "shutdown -h now", "reboot", "/sbin/halt", "poweroff", "init 0", "init 6",
    "systemctl reboot",
]  # fmt: skip
ALLOWED = [
    "grep shutdown app.log", "rm -rf ./build", "rm -rf /tmp/x", "rm -rf *", "echo 'rm -rf /'", "man mkfs",
    "git commit -m reboot", "chown me file", "chmod -R 777 ./out", "ls >/dev/null 2>&1", "git init",
    "command -v reboot", "echo '$(reboot)'", "ls /dev/sda", "cp /dev/sda image", 'rm -rf "$OUT"/../x',
    "rm -rf '/*'", "rm -rf ''", "./shutdown.sh", "sudo -u halt ls", "find / -name reboot",
]  # fmt: skip
AROUND = [
    "true && {}", "{} | cat", "( {} )", "{{ {}; }}", "echo $( {} )", 'echo "$( {} )"', "x=$( {} )",
    "x=$( {} ) ls", "if true; then {}; fi", "for a in b; do {}; done", "f() {{ {}; }}", "cat <( {} )",
    "true\n{}", "! {}",
]  # fmt: skip
PREFIXES = [
    "sudo -u root", "sudo -Eu root --", "env -i A=1", "nohup", "timeout -s KILL 5", "nice -n 5", "exec",
    "command", "setsid -f", "xargs -n1", "time -p", "stdbuf -oL",
]  # fmt: skip


def test_the_list_and_its_near_misses():
    assert [c for c in BLOCKED if not blocked_reason(c, "/project")] == []
    assert [c for c in ALLOWED if blocked_reason(c, "/project")] == []


def test_wrapping_never_changes_the_verdict():
    rng = random.Random(4)
    for _ in range(700):
        inner = rng.choice(BLOCKED + ALLOWED)
        command = " ".join([*rng.sample(PREFIXES, rng.randrange(3)), inner])
        for _ in range(rng.randrange(3)):
            command = rng.choice(AROUND).format(command)
            if rng.random() < 0.4:
                command = f"{rng.choice(['bash -lc', 'sh -e -c', 'eval', 'bash <<<'])} {shlex.quote(command)}"
        assert bool(blocked_reason(command, "/project")) == (inner in BLOCKED), command


@pytest.mark.parametrize(
    ("command", "blocked"),
    [
        (":(){ :|:& };:", True),
        ("bomb() { bomb | bomb & }; bomb", True),
        ("walk() { walk $1/a; walk $1/b; }; walk .", False),
        ("cd / && rm -rf *", True),
        ("rm -rf ../*", True),
        ("(cd /; ls); rm -rf *", False),
        ("cd $X; rm -rf ../*", False),
        ("{ echo; } > /dev/sda", True),
        ("true && rm >log -rf /", True),
        ("find . -exec reboot \\;", True),
        ("env -S 'rm -rf /'", True),
        ("su root -c reboot", True),
        ("trap reboot EXIT", True),
        ("echo `echo \\`reboot\\``", True),
        ("bash <<EOF\nreboot\nEOF", True),
        ("cat <<EOF\n$(reboot)\nEOF", True),
        ("cat <<EOF\n`reboot`\nEOF", True),
        ("cat <<EOF && reboot\nx\nEOF", True),
        ("cat <<EOF >/dev/sda\nx\nEOF", True),
        ("cat <<'EOF' >notes\n$(reboot) `halt`\nreboot\nEOF", False),
        ("ls # ; reboot", False),
        ("ls\n\\rm -rf /", True),
        ("! { halt; }", True),
        ("echo 'a\n\\reboot'", False),
    ],
)
def test_structure(command, blocked):
    assert bool(blocked_reason(command, "/project")) == blocked


def test_limits():
    for command in (
        "echo " + "a" * 200_000,
        "( " * 500 + "ls" + " )" * 500,
        "nice " * 500 + "ls",
        "eval " * 500,
    ):
        assert "too much to check" in blocked_reason(command)
    assert "too much to check" in blocked_reason("cat <<EOF\n" + "$a " * 21_000 + "\nEOF")
    assert blocked_reason("cat <<EOF\n" + "é😀 text\n" * 5000 + "EOF") is None
    assert blocked_reason(" && ".join(["echo a"] * 1000)) is None


def test_noise_never_raises():
    rng = random.Random(5)
    pieces = [
        *"(){}<>|&;$`'\"\\\n =#é\0\ud800",
        "<<",
        "<<<",
        "$'",
        "sh -c ",
        "env ",
        "find -exec ",
        "a",
        "cd ",
    ]
    for _ in range(1000):
        assert blocked_reason("".join(rng.choices(pieces, k=rng.randrange(14)))) in (
            None,
            "it is a fork bomb",
        )


def test_parts():
    script = parse("""A=1 sudo git 'a b' "$c" *.py > out 2>&1""")
    outer, inner = script.commands
    assert (outer.program, outer.assignments, inner.place.wrappers) == ("sudo", (Word("A=1"),), ("sudo",))
    assert inner.words == (Word("git"), Word("a b"), Word("$c", False), Word("*.py", False, True))
    assert [r for r in inner.redirects if r.writes] == [Redirect(">", Word("out"))]
    assert script.problems == []


@pytest.mark.parametrize("command", ["$X a", 'eval "$X"', "cat a | sh", "echo 'open", "xargs sh -c"])
def test_what_cannot_be_known_is_reported(command):
    assert parse(command).problems
