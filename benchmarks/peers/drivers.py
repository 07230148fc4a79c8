"""How each peer is set up and started, and what its tools are called.

A peer keeps its defaults, except that it asks for no approval, never summarises, and does not call home.
"""

import json
from pathlib import Path

from benchmarks.contenders import KEY, MODEL, NO_SUMMARIES, TASK, Contender, DeepWorker

_HERE = Path(__file__).parent
_OUTPUT_TOKENS = 32_000


class Product(Contender):
    """A peer from npm, started through the command that npm installs."""

    def __init__(self, bench):
        super().__init__(bench)
        self.bin = bench.peers / "npm/node_modules/.bin"
        self.env["PATH"] = f"{self.bin}:{self.env['PATH']}"

    def put(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class Pi(Product):
    def configure(self, url):
        self.env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
        model = {"id": MODEL, "contextWindow": NO_SUMMARIES, "maxTokens": _OUTPUT_TOKENS}
        provider = {"api": "anthropic-messages", "baseUrl": url, "apiKey": KEY, "models": [model]}
        self.put(".pi/agent/models.json", json.dumps({"providers": {"scripted": provider}}))
        self.put(".pi/agent/settings.json", json.dumps({"defaultProvider": "scripted", "defaultModel": MODEL}))

    def argv(self):
        return [self.bin / "pi", "--print", TASK]

    def read(self, path):
        return "read", {"path": path}

    def edit(self, path, old, new):
        return "edit", {"path": path, "edits": [{"oldText": old, "newText": new}]}

    def shell(self, command):
        return "bash", {"command": command}


class Codex(Product):
    def configure(self, url):
        self.env["SCRIPTED_KEY"] = KEY
        settings = {
            "model": "scripted",
            "model_provider": "scripted",
            "model_providers.scripted.name": "scripted",
            "model_providers.scripted.base_url": f"{url}/v1",
            "model_providers.scripted.env_key": "SCRIPTED_KEY",
            "model_providers.scripted.wire_api": "responses",
            "model_context_window": NO_SUMMARIES,
            "model_auto_compact_token_limit": NO_SUMMARIES // 2,
            "approval_policy": "never",
            # Nobody else runs commands in a sandbox or a login shell, and both would slow each of its steps.
            "sandbox_mode": "danger-full-access",
            "allow_login_shell": False,
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            "features.plugins": False,
            "features.apps": False,
        }
        self.put(".codex/config.toml", "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))

    def argv(self):
        return [self.bin / "codex", "exec", "--skip-git-repo-check", TASK]

    def read(self, path):
        return self.shell(f"cat {path}")

    def edit(self, path, old, new):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"
        return self.shell(f"apply_patch <<'END'\n{patch}\nEND")

    def shell(self, command):
        return "exec_command", {"cmd": command}


class ClaudeCode(Product):
    def configure(self, url):
        super().configure(url)
        self.env["ANTHROPIC_MODEL"] = f"{MODEL}[1m]"
        self.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTO_COMPACT": "1"}

    def argv(self):
        return [self.bin / "claude", "--print", TASK, "--permission-mode", "acceptEdits", "--allowedTools", "Read,Bash"]

    def read(self, path):
        return "Read", {"file_path": path}

    def edit(self, path, old, new):
        return "Edit", {"file_path": path, "old_string": old, "new_string": new}

    def shell(self, command):
        return "Bash", {"command": command}


class Opencode(Product):
    """Like deep-worker, it starts a service that outlives the command."""

    def configure(self, url):
        self.env |= {f"OPENCODE_DISABLE_{what}": "1" for what in ("AUTOUPDATE", "MODELS_FETCH", "FREE_MODELS")}
        models = {MODEL: {"limit": {"context": NO_SUMMARIES, "output": _OUTPUT_TOKENS}}}
        provider = {"settings": {"baseURL": f"{url}/v1", "apiKey": KEY}, "models": models}
        self.put(".config/opencode/opencode.json", json.dumps({"providers": {"anthropic": provider}}))

    def argv(self):
        return [self.bin / "opencode", "run", "--auto", "--model", f"anthropic/{MODEL}", TASK]

    def read(self, path):
        return "read", {"path": path}

    def edit(self, path, old, new):
        return "edit", {"path": path, "oldString": old, "newString": new}

    def shell(self, command):
        return "shell", {"command": command}

    def shutdown(self):
        with self.launch([self.bin / "opencode", "service", "stop"], self.folder) as run:
            run.finish()
        super().shutdown()


class Loop(Contender):
    """A Python script whose tools have the same names and arguments as ours."""

    read, edit, shell = DeepWorker.read, DeepWorker.edit, DeepWorker.shell


class Deepagents(Loop):
    def argv(self):
        return [self.bench.peers / "python/bin/python", "-P", _HERE / "with_deepagents.py", TASK, MODEL]


class Floor(Loop):
    def argv(self):
        return [self.bench.bin / "python", "-P", _HERE / "floor.py", TASK, MODEL]


OURS, FLOOR = "deep-worker", "floor"
PRODUCTS = {"pi": Pi, "Codex": Codex, "Claude Code": ClaudeCode, "opencode": Opencode}
PEERS = PRODUCTS | {"deepagents": Deepagents}
CONTENDERS = {OURS: DeepWorker, **PEERS, FLOOR: Floor}
