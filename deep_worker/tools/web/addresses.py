"""These checks decide where `fetch_url` may connect."""

from __future__ import annotations

import asyncio
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from deep_worker.tools.base import ToolError

_UNICAST, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")
# Clouds keep host services here, and `is_global` lets them through.
_HOST_SERVICES = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def check_url(url: str) -> None:
    """Refuse a URL that is not for the web, or that a permission rule and an HTTP client could read differently."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError as error:
        raise ToolError(f"That URL is malformed: {error}.") from None
    if parts.scheme not in ("http", "https") or not host:
        raise ToolError(f"Only http:// and https:// URLs can be fetched, not {url[:200]!r}.")
    if any(mark in parts.netloc for mark in "@\\% ") or not url.isprintable():
        raise ToolError("A URL may hold no user name, password or control character, and its host no escape.")


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if not inner:
            return ip in _UNICAST and ip.is_global
        ip = inner
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _HOST_SERVICES)


async def resolve(host: str, private: bool) -> list[str]:
    """Look up and check a host's addresses. Connect to exactly these, since a second lookup could give others."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        raise ToolError(f"Cannot find the host {host}: {error}.") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not private and (closed := [address for address in addresses if not is_public(address)]):
        raise ToolError(
            f"Not fetched: {host} is at {closed[0]}, a private or local address. "
            "The user can allow those with --fetch-private."
        )
    return addresses
