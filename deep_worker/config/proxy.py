"""Which proxy an agent's environment names. The HTTP libraries would read the daemon's environment instead."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import urlsplit

from deep_worker.config import options
from deep_worker.errors import Refused


def proxy_for(url: str | None, env: Mapping[str, str]) -> str | None:
    """As in curl, a lower-case variable beats its upper-case twin. This machine is always reached directly."""
    names = {name.lower()[:-6]: name for name in sorted(env) if name.lower().endswith("_proxy") and env[name].strip()}
    if not names or not url:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    try:
        target = urlsplit(url)
    except ValueError:
        return None  # the request itself says what is wrong
    name = names.get(target.scheme) or names.get("all")
    exempt = f"localhost,127.0.0.1,::1,{env[names['no']] if 'no' in names else ''}"
    hosts = (target.hostname or "", target.netloc.rpartition("@")[2])
    if not name or "*" in exempt.replace(" ", "").split(","):
        return None
    if any(proxy_bypass_environment(host, {"no": exempt}) for host in hosts):
        return None
    proxy = env[name].strip() if "://" in env[name] else f"http://{env[name].strip()}"
    try:
        scheme, _, rest = proxy.partition("://")
        options.url(f"{scheme}://{rest.rpartition('@')[2]}")
    except ValueError:  # not quoted, since it may hold a password
        raise Refused(
            f"{name} is no http:// or https:// proxy. Correct it, or add {target.hostname} to NO_PROXY, "
            "and restart the agent."
        ) from None
    return proxy
