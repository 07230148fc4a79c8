"""Commands that only read, judged against a real folder, the real git and the real shell."""

import os
import random
import subprocess

import pytest

from deep_worker.config.settings import Settings
from deep_worker.safety.paths import Workspace
from deep_worker.safety.policy import Action, decide
from deep_worker.safety.shell.readers import reach_of
from deep_worker.safety.shell.reading import reading


class Project:
    def __init__(self, folder):
        self.root, self.marker = folder / "work", folder / "marker"
        self.env = {"HOME": str(folder), "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        self.workspace = Workspace(self.root, folder / "state")
        (self.root / "src").mkdir(parents=True)
        self.sh(
            "echo SECRET > ../outside; echo SECRET > .env; echo one > src/a.py; echo x > README; git init -q; "
            "git config user.name A; git config user.email a@example.com; git add .; git commit -qm first; "
            "echo two >> src/a.py; git commit -qam second; echo three >> src/a.py"
        )

    def sh(self, command, env=None):
        done = subprocess.run(
            ["bash", "-c", command], cwd=self.root, env=env or self.env, input=b"", capture_output=True
        )
        return done.stdout.decode(errors="replace")

    def reading(self, command, **flags):
        return reading(command, self.workspace, self.env, Settings(flags))

    def decide(self, command, **flags):
        action = Action("execute", command, "asks", rule_kind="command", reading=self.reading(command, **flags))
        return decide(action, Settings(flags))

    def unasked(self, commands, **flags):
        return [command for command in commands if self.decide(command, **flags).verdict == "allow"]

    def run_unasked(self, command):
        judged = self.reading(command)
        assert judged.env, judged.doubt
        return self.sh(command, judged.env)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """No test changes it."""
    project = Project(tmp_path_factory.mktemp("linked"))
    project.sh(
        "mkdir odd keys; ln -s ../../outside odd/out; ln -s ../.env odd/env; ln -s ../.. odd/up; mkfifo odd/pipe; "
        "touch odd/-oREADME; printf -- '-----BEGIN PRIVATE KEY-----\\nSECRET\\n' > keys/plain.txt; "
        "git tag blob HEAD:.env; git init -q inner; touch inner/a"
    )
    return project


READS = [
    "ls", "ls -la src", "cat src/*.py README | head -5", "tail -n 3 README 2>&1", "wc -l src/*", "pwd; echo 'a b'",
    'grep -n "one\\|two$" src/a.py', "grep -rn one src", "grep -r one . --include=*.py --exclude-dir=odd",
    "find . -name '*.py' -not -path './.git/*' | sort | uniq -c", "sed -n '1,2p' src/a.py", "cd src && cat a.py",
    "cat missing 2>/dev/null || true", "git status", "git status --short -uno", "git diff",
    "git diff HEAD~1 -U1 -- src", "git --no-pager log --oneline -5", "git log -p -1", "git show",
    "git show --stat HEAD^", "git branch -a",
    "git -C src blame -s a.py",  # without -s, an uncommitted line shows the current second
    "git diff HEAD^..HEAD", "git ls-files\ngit rev-parse --abbrev-ref HEAD",
]  # fmt: skip
ASKS = [
    "cat ../outside", "cat odd/out", "cat odd/o*", "cat odd/up/outside", "ls ..", "ls odd/up", "cat ~/outside",
    "cat .env", "cat .e*", "cat .*/outside", "cat .en?", "cat .en[v]", "cat {.env,a}", "cat odd/env", "cat keys/*",
    "cat odd/pipe", "cat '.e'*", "cat .e\\nv", "cat < .env", "cat $HOME/outside", "cd .. && ls",
    "cd odd/up && ls", "ls; cd odd; cat out", "cd src | cat .env", "grep -r S", "grep -r S keys", "grep -R S src",
    "grep -f .env README", "grep -e S .env", "grep * README", "grep -r S . --include=.env", "diff src odd",
    "ls > a", "echo a >> README", "sort -o a README", "sort --out=a README", "cd odd && sort -*", "uniq README a",
    "sed -i 1p README", "sed -n 'w a' README", "find . -delete", "find . -exec cat {} +", "find -L .", "tail -f README",
    "head README -n .env", "A=1 ls", "./ls", "ls &", "ls | xargs cat", "sudo ls", "ls; touch a", "ls $(touch a)",
    "git branch new", "git diff --output=a", "git diff --ext-diff", "git -c core.pager=x log", "git st", "git log -p",
    "git show HEAD^", "git show HEAD:.env", "git show blob", "git diff blob..blob", "git diff README ../outside",
    "git -C inner diff ../.env a", "git blame .env", "git status -v", "git -C .. status", "git log --format --output=a",
    "git show --stat -U1 HEAD^", "git log --graph --patch", "git config -l",
    "git show --all --stat", "grep -r --context 3 S", "cat /*", "cd src && cat ../.env",
]  # fmt: skip


def test_what_only_reads_runs_unasked_and_gives_the_usual_answer(linked):
    for command in READS:
        assert linked.run_unasked(command) == linked.sh(command), command
    assert linked.unasked(READS[:4]) == READS[:4]


def test_anything_else_asks(linked):
    assert linked.unasked(ASKS) == []


def test_the_value_of_an_option_is_not_taken_for_the_pattern():
    assert reach_of("rg", ["--color", "never", "S"]).paths == ["."]
    assert reach_of("grep", ["--color", "never", "S"]).paths == ["S"]


def test_no_mix_of_words_that_runs_unasked_shows_a_secret_or_changes_a_file(linked):
    rng, ran = random.Random(15), 0
    programs = [
        "cat",
        "head",
        "grep",
        "grep -r S",
        "sort",
        "uniq",
        "sed -n 1p",
        "find",
        "diff",
        "cd",
        "echo",
        "cut -c1-",
    ]
    words = ["README", "src", ".env", "odd", "out", "odd/*", "*", "*/*", "..", ".", "-", "--", "-e", "-n", "-o", "1"]
    words += ["'.env'", '".e"nv', "S", "-r", "2>&1", "\\", "'", "#", ">", "keys", "=~", '"$"']
    before = linked.sh("ls -lR --full-time")
    for _ in range(300):
        parts = [" ".join([rng.choice(programs), *rng.choices(words, k=rng.randrange(4))]) for _ in range(2)]
        command = rng.choice([parts[0], rng.choice([" | ", "; ", " && ", "\n"]).join(parts)])
        if env := linked.reading(command).env:
            ran += 1
            assert "SECRET" not in linked.sh(command, env), command
    assert ran > 20 and linked.sh("ls -lR --full-time") == before


@pytest.mark.parametrize("verdict", ["deny", "ask"])
def test_the_file_rules_bind_it(linked, verdict):
    reads = ["cat src/a.py", "cat s*/*", "grep -r one src", "git diff", "git show"]
    assert linked.unasked([*reads, "cat README", "ls src"], **{verdict: ["Read(a.py)"]}) == ["cat README", "ls src"]
    assert linked.unasked(["cat README", "ls"], **{verdict: ["read_file"]}) == ["ls"]
    assert linked.unasked(["ls src", "find .", "ls"], **{verdict: ["ls(src/)"]}) == ["ls"]
    assert linked.decide("ls", **{verdict: ["execute(ls *)"]}).verdict == verdict


def test_beside_an_allowed_command_only_what_names_no_file_is_free(linked):
    free = ["pytest -q 2>&1 | tail -20", f"cd {linked.root} && pytest | grep -c FAIL || true"]
    others = ["pytest; cat README", "cd src && pytest", "pytest | tail > a", "pytest | sort -o a", "pytest | sh"]
    others += ["echo code | pytest"]
    assert linked.unasked(free + others, allow=["execute(pytest *)"]) == free
    asked = linked.decide(free[0])
    assert (asked.always, asked.similar) == (("execute(pytest -q)",), ("execute(pytest *)",))


def test_a_program_in_the_workspace_never_passes_for_a_reader(project):
    project.sh('mkdir bin; for p in tail git bash; do echo "touch ../marker" > bin/$p; chmod +x bin/$p; done')
    (project.root / "rc").write_text("touch ../marker")
    for folder in ("bin", project.root / "bin"):
        project.env |= {"PATH": f"{folder}:{os.environ['PATH']}", "BASH_ENV": "rc"}
        assert "a.py" in project.run_unasked("git status | tail")
        assert not project.unasked(["pytest | tail"], allow=["execute(pytest)"])
    assert not project.marker.exists()


SIGNED = (
    "git cat-file commit HEAD | sed '/^committer/a gpgsig -----BEGIN PGP SIGNATURE-----\\n x' > ../commit; "
    "git update-ref HEAD $(git hash-object -t commit -w ../commit); "
)
FILTER = "echo '*.py filter=x' > .gitattributes; git config {} filter.x.clean $P"
SUBMODULE = (
    "git clone -q . sub; git add sub; cd sub; echo '* filter=x' > .gitattributes; git config filter.x.clean $P; "
    "touch -d 2001-01-01 README"
)


@pytest.mark.parametrize(
    ("setup", "command", "runs"),
    [
        ("git config core.fsmonitor $P", "git status", True),
        ("cp $P .git/hooks/post-index-change; touch -d 2001-01-01 README", "git diff", True),
        (
            SIGNED + "git config gpg.program $P; git config --global log.showSignature true",
            "git log --format=%GS",
            True,
        ),
        ("git config diff.external $P", "git diff", False),
        ("echo '* diff=x' > .gitattributes; git config --global diff.x.textconv $P", "git show", False),
        (FILTER.format("--local"), "git diff", False),
        (FILTER.format("--global"), "cd src && git diff", False),
        ('git config alias.st "!$P"', "git st", False),
        (SUBMODULE, "git status", False),
    ],
)
def test_git_starts_no_program_that_the_repository_names(project, setup, command, runs):
    project.sh(f"P=$HOME/program; printf '#!/bin/sh\\ntouch $HOME/marker\\n' > $P; chmod +x $P; {setup}")
    if runs:
        project.run_unasked(command)
    else:
        assert not project.unasked([command])
    assert not project.marker.exists()
    project.sh(f"touch -d 2002-01-01 README; {command}")
    assert project.marker.exists()  # so the trap was real


def test_a_filter_that_the_repository_does_not_use_is_no_obstacle(project):
    project.sh("git config --global filter.lfs.clean 'git-lfs clean'")
    assert "+three" in project.run_unasked("git diff")


@pytest.mark.parametrize(
    ("command", "similar"),
    [
        ("python3 -m pytest -x tests", "python3 -m pytest *"), ("uv run ruff check .", "uv run ruff *"),
        ("CI=1 npm run test:unit -- a", "CI=1 npm run test:unit *"), ("git commit -m 'a b'", "git commit *"),
        (".venv/bin/python tool.py 1", ".venv/bin/python tool.py *"), ("timeout 9 cargo test x", "cargo test *"),
        ("rm -r build", None), ("python -c 'print(1)'", None), ("git push origin", None), ("pytest > log", None),
        ("npm install x", None), ("bash -x a.sh", None), ("curl example.com", None),
    ],
)  # fmt: skip
def test_the_wider_rule_is_only_for_a_projects_usual_tools(command, similar):
    decision = decide(Action("execute", command, "asks", rule_kind="command"), Settings())
    assert decision.always and decision.similar == ((f"execute({similar})",) if similar else ())


def test_the_wider_rule_for_a_url_is_its_host():
    def fetch(url, *allow):
        return decide(Action("fetch_url", url, "asks", rule_kind="url"), Settings({"allow": allow}))

    [rule] = fetch("https://Docs.example.org/x?y=1").similar
    assert rule == "fetch_url(docs.example.org)"
    assert [fetch(f"https://{host}.example.org/z", rule).verdict for host in ("docs", "www")] == ["allow", "ask"]
