"""The providers' model lists and key checks on loopback, each under /<provider>."""

import json
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from deep_worker.config.file import variable
from tests.fakes.serving import QuietHandler, serve_in_background

KEY = "sk-made-up-good-key"
_PATHS = {
    "anthropic": "",
    "openrouter": "/api/v1",
    "openai": "/v1",
    "deepseek": "",
    "gemini": "/v1beta/openai",
    "groq": "/openai/v1",
    "mistral": "/v1",
    "xai": "/v1",
    "ollama": "/v1",
    "openai-compatible": "/v1",
}
_CLAUDE = ["claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-4-5-20251001", "claude-unheard-of", "claude-fable-5"]
_OLLAMA = {"qwen3:latest": ["completion", "tools"], "deepseek:7b": ["completion"], "nomic:latest": ["embedding"]}
_IDS = {"openai": ["whisper-1", "gpt-4o", "text-embedding-3-small"], "deepseek": ["deepseek-flash"], "ollama": _OLLAMA}
_ITEMS = {
    "gemini": [{"id": "models/gemini-2.5-pro"}, {"id": "models/gemini-embedding-001"}],
    "groq": [{"id": "openai/gpt-oss-120b", "context_window": 131_000}, {"id": "whisper-large-v3"}],
    "mistral": [
        {"id": "mistral-small-latest", "max_context_length": 262_000, "capabilities": {"completion_chat": True}},
        {"id": "mistral-embed", "capabilities": {"completion_chat": False}},
    ],
    "xai": [{"id": "grok-4.3"}],
}


def _routed(n):
    return {
        "id": f"vendor{n % 8}/model-{n:03}",
        "name": f"Model {n}" + " Coder" * (n % 100 == 7),
        "context_length": 1000 * (n + 1),
        "pricing": {"prompt": f"{n / 1e8:.8f}", "completion": f"{n / 2e7:.8f}"},
        "supported_parameters": ["max_tokens", *["tools", "structured_outputs"] * (n % 2)],
    }


class FakeCatalogue:
    def __init__(self):
        self.routed = [_routed(n) for n in range(400)]
        self.asked = []  # (provider, path, key)
        self.broken = None  # (status, bytes) to answer everything with
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.catalogue = self
        serve_in_background(self._server)

    def url(self, provider):
        return f"http://127.0.0.1:{self._server.server_address[1]}/{provider}{_PATHS[provider]}"

    @property
    def env(self):
        """A new user's environment, with every provider at this fake."""
        unset = dict.fromkeys(["DEEP_WORKER_PROVIDER", "DEEP_WORKER_MODEL", "ANTHROPIC_API_KEY"])
        return unset | {variable(provider, "BASE_URL"): self.url(provider) for provider in _PATHS}

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        provider, _, path = url.path[1:].partition("/")
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ") or None
        self.asked.append((provider, path, key))
        route = (method, provider, path)
        if route == ("GET", "openrouter", "api/v1/models"):
            return 200, {"data": self.routed}
        if provider == "gemini" and key != KEY:
            return 400, [{"error": {"code": 400, "message": "API key not valid.", "status": "INVALID_ARGUMENT"}}]
        if provider != "ollama" and key != KEY:
            return 401, {"error": {"message": f"Incorrect API key provided: {key}"}}
        if route == ("GET", "openrouter", "api/v1/key"):
            return 200, {"data": {"usage": 0}}
        if route == ("GET", "anthropic", "v1/models"):
            return _claude_page(dict(parse_qsl(url.query))) if "anthropic-version" in headers else (400, {})
        if route == ("POST", "ollama", "api/show"):
            info = {"general.architecture": "qwen3", "qwen3.context_length": 40960}
            return 200, {"capabilities": _OLLAMA[json.loads(body)["model"]], "model_info": info}
        if route == ("GET", "openai-compatible", "v1/models"):
            return 200, {"data": [{"id": "served", "max_model_len": 32768}]}
        if method == "GET" and provider in _ITEMS and f"/{path}" == f"{_PATHS[provider]}/models":
            return 200, {"object": "list", "data": _ITEMS[provider]}
        if method == "GET" and provider in _IDS and f"/{path}" == f"{_PATHS[provider]}/models":
            return 200, {"object": "list", "data": [{"id": name, "object": "model"} for name in _IDS[provider]]}
        return 404, {}


def _claude_page(query):
    if not 1 <= int(query.get("limit", 20)) <= 1000:
        return 400, {}
    start = _CLAUDE.index(query["after_id"]) + 1 if "after_id" in query else 0
    names = _CLAUDE[start : start + 2]
    able = {"structured_outputs": {"supported": True}}
    data = [{"id": n, "display_name": n.title(), "max_input_tokens": None, "capabilities": able} for n in names]
    return 200, {"data": data, "has_more": names[-1] != _CLAUDE[-1], "last_id": names[-1]}


class _Handler(QuietHandler):
    def do_GET(self):
        catalogue, sent = self.server.catalogue, self.rfile.read(int(self.headers.get("content-length", 0)))
        status, body = catalogue.broken or catalogue.answer(self.command, self.path, self.headers, sent)
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(raw)))
        self.end_headers()
        self.wfile.write(raw)

    do_POST = do_GET
