"""The hooks that hold for a thread, each with the file that it comes from."""

from __future__ import annotations

from deep_worker.client.answers import HookListing
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings
from deep_worker.engine.user_hooks.config import UserHooks
from deep_worker.safety import secrets
from deep_worker.safety.trust import Trust


def list_hooks(home: Home, settings: Settings) -> HookListing:
    """This blocks, and raises Refused for a faulty file."""
    trust = Trust(home, settings.dir)
    in_force = UserHooks.load(settings, trust)
    sources = {str(home.config): UserHooks.load(Settings({"dir": settings.dir}, config=settings.config))}
    sources |= {path: UserHooks.load(Settings({"dir": settings.dir, "hooks": [path]})) for path in settings.hooks}
    for file, listed in trust.hooks():
        sources[str(file)] = hooks = UserHooks()
        hooks.add(listed, str(file), str(file.parent.parent))
    secrets.learn(settings.config, settings.env)
    untrusted = trust.notice([*settings.mcp_config, *settings.hooks])
    return {
        "hooks": [
            (source, each.event, each.matcher, each.condition, secrets.mask(each.command))
            for source, hooks in sources.items()
            for each in hooks.handlers
        ],
        "warnings": list(filter(None, [*in_force.warnings, *trust.problems, untrusted])),
    }
