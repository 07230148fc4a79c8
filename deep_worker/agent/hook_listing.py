"""The hooks that hold for a thread, each with the file that it comes from."""

from __future__ import annotations

from deep_worker.client.answers import HookListing
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings
from deep_worker.engine.user_hooks.config import CONFIG, UserHooks
from deep_worker.safety import secrets
from deep_worker.safety.trust import Trust


def list_hooks(home: Home, settings: Settings) -> HookListing:
    """This blocks, and raises Refused for a faulty file."""
    trust = Trust(home, settings.dir)
    in_force = UserHooks.load(settings, trust)
    secrets.learn(settings.config, settings.env)
    untrusted = trust.notice([*settings.mcp_config, *settings.hooks])
    files = (str(home.config) if each.source == CONFIG else each.source for each in in_force.handlers)
    return {
        "hooks": [
            (file, each.event, each.matcher, each.condition, secrets.mask(each.command))
            for file, each in zip(files, in_force.handlers, strict=True)
        ],
        "warnings": list(filter(None, [*in_force.warnings, *trust.problems, untrusted])),
    }
