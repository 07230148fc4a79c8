"""Blocking requests to a model server on this machine."""

from __future__ import annotations

from typing import Any

from deep_worker import net


def ask(url: str, body: object = None, seconds: float = 5) -> dict[str, Any]:
    """Return the server's JSON object, after a POST if there is a body. Any failure gives one with an `error`."""
    import httpx

    try:
        with httpx.Client(verify=net.tls_context(), trust_env=False, timeout=seconds) as client:
            response = client.request("GET" if body is None else "POST", url, json=body)
        data = response.json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        return {"error": str(error) or type(error).__name__}
    if not isinstance(data, dict):
        return {"error": "the answer is no JSON object"}
    return data if response.is_success else {"error": f"HTTP {response.status_code}"} | data


def objects(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = answer.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
