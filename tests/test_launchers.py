"""The lock files, and the launchers on a small stand-in project that installs with no network."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pip
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parent.parent
REPORT = """
import json, os, sys, pinned
def main():
    print(json.dumps({"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ),
                      "stdin": sys.stdin.read(), "pinned": pinned.VERSION, "file": __file__}))
    return 7
"""
ENSUREPIP = f"""
import os, sysconfig
os.symlink({str(Path(pip.__file__).parent)!r}, sysconfig.get_path("purelib") + "/pip")
"""


def pins(name):
    lines = (ROOT / name).read_text().splitlines()
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


@pytest.mark.parametrize("lock", ["requirements.lock", "requirements-dev.lock"])
def test_the_lock_satisfies_pyproject(lock):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = project["project"]["dependencies"]
    if "dev" in lock:
        wanted += project["dependency-groups"]["dev"]
    for system, machine in [("linux", "x86_64"), ("darwin", "x86_64"), ("darwin", "arm64")]:
        where = {"sys_platform": system, "platform_machine": machine}
        versions = {}
        for pin in pins(lock):
            (exact,) = pin.specifier
            assert exact.operator == "=="
            if not pin.marker or pin.marker.evaluate(where):
                versions[canonicalize_name(pin.name)] = exact.version
        for need in map(Requirement, wanted):
            if not need.marker or need.marker.evaluate(where):
                found = versions.get(canonicalize_name(need.name))
                assert found and found in need.specifier, f"{lock} lacks {need}: run scripts/lock"


def test_the_tests_run_on_the_versions_that_users_get():
    run, dev = ({(p.name, p.specifier) for p in pins(f"requirements{kind}.lock")} for kind in ("", "-dev"))
    assert run <= dev


def python_that_lends_pip(prefix):
    """A twin of this Python whose `ensurepip` links the tests' own pip in, since installing pip takes seconds."""
    original = Path(sysconfig.get_path("stdlib"))
    stdlib = prefix / original.parent.name / original.name
    (stdlib / "ensurepip").mkdir(parents=True)
    (stdlib / "ensurepip/__init__.py").touch()
    (stdlib / "ensurepip/__main__.py").write_text(ENSUREPIP)
    for folder, twin in ((original, stdlib), (original.parent, stdlib.parent)):
        for name in {*os.listdir(folder)} - {*os.listdir(twin)}:
            (twin / name).symlink_to(folder / name)
    (prefix / "bin").mkdir()
    return shutil.copy(Path(sys.executable).resolve(), prefix / "bin")


class Checkout:
    def __init__(self, base):
        self.base = base
        self.root = base / "my checkout"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        shutil.copy(ROOT / "pyproject.toml", self.root)
        for target in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"].values():
            module = self.root / (target.split(":")[0].replace(".", "/") + ".py")
            module.parent.mkdir(parents=True)
            module.write_text(REPORT)
            (module.parent / "__init__.py").touch()
        for folder in ("home", "bin", "wheels", "project"):
            (base / folder).mkdir()
        (base / "bin/python3").symlink_to(python_that_lends_pip(base / "python"))
        for tool in ("readlink", "cmp"):
            (base / "bin" / tool).symlink_to(shutil.which(tool))
        self.env = {
            "HOME": str(base / "home"),
            "PATH": str(base / "bin"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": (base / "wheels").as_uri(),
        }
        self.publish("1")
        self.pin("1")

    def publish(self, version):
        info = f"pinned-{version}.dist-info"
        with zipfile.ZipFile(self.base / f"wheels/pinned-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("pinned.py", f"VERSION = {version!r}")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: pinned\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "pinned.py,,\n")

    def pin(self, version):
        (self.root / "requirements.lock").write_text(f"pinned=={version}\n")

    def kill_the_set_up(self):
        options = {"env": self.env, "stderr": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen([self.root / "scripts/dwcli"], **options) as launcher:
            assert b"setting up" in launcher.stderr.readline()
            os.killpg(launcher.pid, 9)

    def start(self, program="scripts/dwcli", *args, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [self.root / program, *args]
        return subprocess.Popen(command, cwd=self.base / "project", env=self.env | env, text=True, **pipes)


def report(process):
    out, err = process.communicate("piped in")
    assert process.returncode == 7, err
    return json.loads(out) | {"stderr": err}


def refusal(process):
    out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    assert "Traceback" not in err
    return err


def test_symlinks_a_new_lock_a_move_and_a_killed_set_up(tmp_path):
    """It is one story, because making an environment takes seconds."""
    checkout = Checkout(tmp_path)
    checkout.kill_the_set_up()
    assert "installing" in report(checkout.start())["stderr"]

    (tmp_path / "project/json.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "project/dwcli").mkdir()
    (tmp_path / "project/dwcli/__init__.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "home/first link").symlink_to("../my checkout/scripts/dwcli")
    (tmp_path / "second").symlink_to("home/first link")
    (tmp_path / "bin/third").symlink_to(tmp_path / "second")
    own = {"PYTHONPATH": ".", "VIRTUAL_ENV": "/elsewhere", "CDPATH": "/"}
    for program in (tmp_path / "bin/third", ".venv/bin/dwcli", ".venv/bin/deep-worker"):
        seen = report(checkout.start(program, "two words", "", "*", **own))
        assert (seen["args"], seen["stderr"]) == (["two words", "", "*"], "")
        assert seen["cwd"] == str(tmp_path / "project")
        for set_by_sh_or_python in ("PWD", "SHLVL", "_", "LC_CTYPE", "__CF_USER_TEXT_ENCODING"):
            seen["env"].pop(set_by_sh_or_python, None)
        assert seen["env"] == checkout.env | own

    checkout.pin("2")
    assert "pip could not install" in refusal(checkout.start())
    checkout.publish("2")
    assert report(checkout.start())["pinned"] == "2"

    checkout.root = checkout.root.rename(tmp_path / "it's moved")
    checkout.kill_the_set_up()
    both = [report(p) for p in [checkout.start("scripts/dwcli"), checkout.start("scripts/deep-worker")]]
    assert [(seen["stdin"], seen["pinned"]) for seen in both] == [("piped in", "2")] * 2
    assert sum(seen["stderr"].count("installing") for seen in both) == 1
    assert [Path(seen["file"]).parent for seen in both] == [checkout.root / "dwcli", checkout.root / "deep_worker/cli"]
    assert report(checkout.start(".venv/bin/dwcli"))["stderr"] == ""


def test_no_suitable_python_gets_a_remedy(tmp_path):
    checkout = Checkout(tmp_path)
    (tmp_path / "bin/python3").unlink()
    assert "needs Python 3.11 or newer" in refusal(checkout.start())

    # Runs the launcher's probe as a 3.10 would.
    old = tmp_path / "bin/python3"
    old.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; sys.version_info = (3, 10); $3"\n')
    old.chmod(0o755)
    assert "needs Python 3.11 or newer" in refusal(checkout.start())
    assert not (checkout.root / ".venv").exists()
