import subprocess
from pathlib import Path

import pytest

from tests.execution.test_sandbox import bubblewrap as bubblewrap
from tests.fakes.model_server import Say

ME = ("-c", "user.name=Me", "-c", "user.email=me@example.com")
COMMIT = "git -c user.name=Agent -c user.email=agent@example.com commit -q"


def git(folder, *arguments):
    env = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *ME, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.rstrip()


def put(folder, files):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def commit(folder, files):
    put(folder, files)
    git(folder, "add", "--", *files)
    git(folder, "commit", "-qm", "By the user", "--", *files)


def shell(command):
    return Say(calls=[("execute", {"command": command})])


@pytest.fixture
def repo(world):
    git(world.workspace, "init", "-qb", "main")
    commit(world.workspace, {"a": "one\n", "b": "two\n", "sub/c": "three\n", ".gitignore": "*.log\n"})
    return world.workspace
