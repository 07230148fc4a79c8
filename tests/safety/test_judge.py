"""Commands against rules. The property tests hold the judge to what bash really does with harmless stand-ins."""

import random
import shlex
import subprocess

import pytest

from deep_worker.config.options import rule
from deep_worker.config.settings import Settings
from deep_worker.safety.policy import Action, decide
from deep_worker.tools.execute import EXECUTE


def judge(command, **flags):
    asks = "it runs a shell command" if flags.get("confirm_shell", True) and not flags.get("sandbox") else ""
    return decide(
        Action("execute", command, asks, "/project", rule_kind="command", aliases=EXECUTE.aliases), Settings(flags)
    )


def commands(*patterns):
    return [f"execute({pattern})" for pattern in patterns]


ALLOWED = [
    "echo", "echo a && git status | echo b", "echo 'a; touch m > x' \"$HOME\" *.py", "git log 2>&1 >/dev/null",
    "timeout 5 git fetch", "bash -c 'git status; echo'", "for f in a b; do echo $f; done", "(echo a) # touch m",
    "\\git 'status'", "echo a >> logs/x.log", "CI=1 make test", "git apply <<'E'\n$(x)\nE",
]  # fmt: skip
ASKED = [
    *(f"echo a{glue}touch m" for glue in (" && ", "; ", " | ", "\n", " & ", " || ")),
    "echo $(touch m)", "echo `touch m`", "echo <(touch m)", "echo $(echo a)", "echo x > m", "echo x &> m",
    "echo x >& m", "{ echo; } > m", "> m", "timeout 1 echo > m", "sh -c echo > m", "echo x > logs/../m.log",
    "echo > logs/$x.log", "PATH=/tmp git log", "PATH=/tmp; git log", "export PATH=/tmp; git log", "time A=1 git",
    "env LD_PRELOAD=x git log", "for PATH in /tmp; do git log; done", "sudo git log", "/tmp/x/git log", "./git",
    "gitk", "'git log'", "/tmp/timeout 1 git", "time -o m git", "$x log", "echo 'a", "echo a | sh", "echo ${x@P}",
    "echo $((x))", "((x)); echo", "[[ $x -eq 1 ]]", "echo < /dev/tcp/localhost/1", "CI=2 make test", "make test all",
    "echo <<E\n`touch m`\nE", "echo ${PATH:=/tmp}", "sh -c 'touch m'", "bash --rcfile x -ic echo",
]  # fmt: skip


def test_an_allow_rule_must_cover_every_part():
    allow = commands("echo *", "git *", "echo * 1> logs/*.log", "CI=1 make test")
    assert [c for c in ALLOWED if judge(c, allow=allow).verdict != "allow"] == []
    assert [c for c in ASKED if judge(c, allow=allow).verdict != "ask"] == []


def test_a_deny_rule_finds_its_command_however_it_is_spelt():
    flags = {"deny": [*commands("git push*", "rm -rf *", "* > .env"), "Bash(npm publish:*)"], "allow": ["execute"]}
    denied = [
        "git push", "/usr/bin/git  pu''sh origin", "GIT push", "git -C x --no-pager push", "sudo -u a env A=1 git push",
        "echo $(git push)", "f() { git push; }", "find . -exec rm -fr {} +", "rm x -r -f", "ls | xargs rm -rfv",
        "eval 'git push'", "git $'push\\0x'", "npm publish --tag x", "echo a >> ./.env", "sh <<E\ngit push\nE",
    ]  # fmt: skip
    fine = [
        "git commit -m push",
        "git stash push",
        "echo git push",
        "rm -r x",
        "git add *.py",
        "rm *.pyc",
        "ls $x",
        "npm publisher",
    ]
    unclear = ["git $x", "$x push", "echo Z2l0 | base64 -d | sh", 'eval "$x"', "git pu?h", "rm $x y", "echo 'a"]
    for skip in (False, True):
        for listed, verdict in ((denied, "deny"), (fine, "allow"), (unclear, "deny" if skip else "ask")):
            assert [c for c in listed if judge(c, skip_permissions=skip, **flags).verdict != verdict] == []


@pytest.mark.parametrize("free", [{"sandbox": True}, {"confirm_shell": False}, {"allow": ["Bash"]}])
def test_precedence(free):
    flags = free | {"ask": commands("git *"), "deny": commands("git push")}
    verdicts = [judge(c, **flags).verdict for c in ("mkfs.none", "git push", "git log", "ls > x", "$x")]
    assert verdicts == ["deny", "deny", "ask", "allow", "ask"]
    assert judge("git log", **flags).always == ()
    assert judge("git log", skip_permissions=True, **flags).verdict == judge("$x", **free).verdict == "allow"


def test_always_is_narrow():
    assert judge("cd a && ls | wc -l > n", allow=commands("ls")).always == ("execute(cd a)", "execute(wc -l > n)")
    for first, other in [("rm '*'", "rm *"), ("rm *", "rm a"), ("rm 'a b'", "rm a b"), ("ls >> a", "ls > a")]:
        allow = judge(first).always
        assert (judge(first, allow=allow).verdict, judge(other, allow=allow).verdict) == ("allow", "ask")
    for command in ("$x", "ls $(pwd)", "python <<'E'\n1\nE", "ls " + "a" * 3000, "ls > $x"):
        assert judge(command).always == ()


def test_always_lets_the_same_call_pass_and_no_other():
    rng, offered = random.Random(5), 0

    def text():
        return "".join(rng.choices("ab*?[]{}$~\\'\"() \n;>|=:é-/.", k=rng.randrange(5)))

    for _ in range(200):
        words = ["tool", *(text() for _ in range(rng.randrange(4)))]
        before, after = rng.choice(["", "A='x y' ", "sudo ", "nice ", "ls *.c; "]), rng.choice(["", " > 'o *'", " $x"])
        command = before + shlex.join(words) + after
        allow = [rule(each) for each in judge(command).always]
        offered += bool(allow)
        assert judge(command, allow=allow).verdict == ("allow" if allow else "ask"), command
        words[-1] = words[-1].replace("*", "zz").replace("?", "z") + rng.choice(["", "z"])
        if (other := before + shlex.join(words) + after) != command:
            assert judge(other, allow=allow).verdict == "ask", (command, other)
    assert offered > 190


FORMS = [
    "echo a && {}", "{}; echo b", "echo a | {}", "echo a\n{}", "( {} )", "{{ {}; }}", "echo $( {} )", 'echo "$( {} )"',
    "echo `{}`", "if echo; then {}; fi", "for i in 1; do {}; done", "case a in a) {};; esac", "echo ${{u:-$( {} )}}",
    "echo ${{u:-`{}`}}", "echo <<E\n$( {} )\nE\necho", "echo <<< $( {} )", "echo # {}", "echo {q}", "sh -c {q}",
    "eval {q}", "env bash -c {q}", "timeout 9 sh -c {q}", "echo {q} | sh", "v={q}; eval $v", "! {}", "time {}",
]  # fmt: skip
TOUCHES = [
    "touch m",
    "to'uc'h m",
    "\\touch m",
    "/usr/bin/touch m",
    "env touch m",
    "echo m | xargs touch",
    "tou\\\nch m",
]


def test_what_bash_does_is_never_allowed_unseen_and_never_slips_past_a_deny(tmp_path):
    rng, marker, touched, allowed = random.Random(11), tmp_path / "m", 0, 0
    for innermost in FORMS * 5:
        command = rng.choice([*TOUCHES, "echo m", "echo touch m"])
        for form in [innermost, *rng.choices(FORMS, k=rng.randrange(3))]:
            command = form.format(command, q=shlex.quote(command))
        marker.unlink(missing_ok=True)
        env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
        subprocess.run(["bash", "-c", command], cwd=tmp_path, env=env, input=b"", capture_output=True, timeout=30)
        verdict = judge(command, allow=commands("echo *")).verdict
        allowed += verdict == "allow"
        if marker.exists():
            touched += 1
            assert verdict == "ask", command
            assert judge(command, deny=commands("touch *"), skip_permissions=True).verdict == "deny", command
    assert touched > 50 and allowed > 10
