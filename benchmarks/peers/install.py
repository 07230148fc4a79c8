"""Installing the peers at their pinned versions."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

_PINS = Path(__file__).parent
_PACKAGES = {
    "pi": "@earendil-works/pi-coding-agent",
    "Codex": "@openai/codex",
    "Claude Code": "@anthropic-ai/claude-code",
    "opencode": "@opencode/cli",
    "Node.js": "node",
}


def _install(pins, folder, *commands):
    """Run the commands, unless the folder was installed from the same pins."""
    record = folder / "installed-from"
    if record.exists() and record.read_bytes() == pins.read_bytes():
        return
    print(f"Installing peers into {folder}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(pins, folder)
    for command in commands:
        if not shutil.which(command[0]):
            sys.exit(f"The peers are installed with {command[0]}, which is not on your PATH. Install it.")
        if subprocess.run(command, cwd=folder, stdout=sys.stderr).returncode:
            sys.exit("The peers could not be installed; the reason is above. --contenders chooses who runs.")
    shutil.copy(pins, record)


def products(folder):
    command = ["npm", "install", "--no-audit", "--no-fund", "--loglevel=error"]
    _install(_PINS / "package.json", folder / "npm", command)


def deepagents(folder):
    lock, env = _PINS / "requirements.lock", folder / "python"
    pip = [env / "bin/python", "-Im", "pip", "install", "-q", "--no-deps", "--disable-pip-version-check", "-r", lock]
    _install(lock, env, [sys.executable, "-Im", "venv", env], pip)


def versions():
    npm = json.loads((_PINS / "package.json").read_text())["dependencies"]
    pip = dict(line.split("==") for line in (_PINS / "requirements.lock").read_text().splitlines() if "==" in line)
    return {name: npm[package] for name, package in _PACKAGES.items()} | {"deepagents": pip["deepagents"]}
