"""This module finds the proxy in an agent's environment. The HTTP libraries would read the daemon's instead."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import urlsplit

from deep_worker.config import options
from deep_worker.errors import Refused


def proxy_for(url: str | None, env: Mapping[str, str]) -> str | None:
    """Return the proxy for a URL, or None. As in curl, lower-case variables win. Localhost never uses a proxy."""
    names = {name.lower()[:-6]: name for name in sorted(env) if name.lower().endswith("_proxy") and env[name].strip()}
    if not names or not url:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    try:
        target = urlsplit(url)
    except ValueError:
        return None  # the request will report the malformed URL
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
    except ValueError:  # the message leaves the value out, since it may contain a password
        raise Refused(
            f"{name} is not an http:// or https:// proxy. Correct it, or add {target.hostname} to NO_PROXY, "
            "and restart the agent."
        ) from None
    return proxy
