"""An agent behind a proxy: the real daemon, through a loopback proxy that tunnels TLS to the fakes."""

import base64
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress
from itertools import takewhile
from urllib.parse import urlsplit

import pytest

from deep_worker.config.proxy import proxy_for
from deep_worker.errors import Refused
from tests.fakes.data_services import DataServices
from tests.fakes.model_server import Say

LOGIN = "me:made-up-password"


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(takewhile(bytes.strip, self.rfile)).decode()
        if base64.b64encode(LOGIN.encode()).decode() not in head:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
            return
        port = self.server.ports[head.split()[1]]
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with (
            suppress(OSError),
            self.server.tls.wrap_socket(self.connection, server_side=True) as near,
            socket.create_connection(("127.0.0.1", port)) as far,
        ):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(data)


@pytest.fixture
def proxy(world, model):
    certificate = world.env["SSL_CERT_FILE"] = str(world.root / "certificate.pem")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=DNS:*.proxied.invalid"
    key = world.root / "key.pem"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with DataServices() as services, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.tls = True, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        fakes = {"model": model, "data": services}
        server.ports = {f"{name}.proxied.invalid:443": urlsplit(fake.url).port for name, fake in fakes.items()}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_each_agent_uses_the_proxy_of_its_own_environment(world, model, proxy):
    world.dw("direct")
    behind = {
        "HTTPS_PROXY": f"http://{LOGIN}@{proxy}",
        "ANTHROPIC_BASE_URL": "https://model.proxied.invalid",
        "OPENAI_COMPATIBLE_BASE_URL": "https://model.proxied.invalid/v1",
        "OPENALEX_BASE_URL": "https://data.proxied.invalid/openalex",
    }
    for choice in ("anthropic:claude-opus-5-6", "openai-compatible:fake-model"):
        model.queue(Say(calls=[("openalex__works", {"query": "graphene"})]), "Found.")
        assert world.cli("run", "--model", choice, "look", env=behind).stdout == "Found.\n"
        assert "Thin films" in model.requests[-1].last_text
    model.tell_window = True
    assert "fake-model" in world.cli("models", env=behind).stdout
    world.cli("run", "--agent", "direct", "go")


def test_a_failing_proxy_is_named_without_its_password(world, proxy):
    behind = {"ANTHROPIC_BASE_URL": "https://model.proxied.invalid", "DEEP_WORKER_MODEL": "anthropic:claude-opus-5-6"}
    for value, cause in [(f"me:wrong-password@{proxy}", "407"), (f"socks5://me:wrong-password@{proxy}", "NO_PROXY")]:
        failed = world.cli("run", "--max-retries", 0, "go", env=behind | {"HTTPS_PROXY": value}, code=1)
        assert cause in failed.stderr and "HTTPS_PROXY" in failed.stderr and "wrong-password" not in failed.stderr


@pytest.mark.parametrize(
    ("url", "env", "found"),
    [
        ("https://a.test", {"HTTPS_PROXY": " p:1\r"}, "http://p:1"),
        ("https://a.test", {"HTTPS_PROXY": "http://upper", "https_proxy": "http://lower"}, "http://lower"),
        ("https://a.test", {"HTTPS_PROXY": "", "ALL_PROXY": "https://all"}, "https://all"),
        ("https://a.test", {"HTTP_PROXY": "p"}, None),
        ("https://api.a.test", {"HTTPS_PROXY": "p", "NO_PROXY": "b.test, .A.test"}, None),
        ("https://nota.test", {"HTTPS_PROXY": "p", "NO_PROXY": "a.test"}, "http://p"),
        ("https://a.test:8443", {"HTTPS_PROXY": "p", "no_proxy": "a.test:8443"}, None),
        ("https://a.test", {"HTTPS_PROXY": "p", "NO_PROXY": " * "}, None),
        *[(f"http://{host}:11434", {"ALL_PROXY": "socks5://p"}, None) for host in ("localhost", "127.0.0.1", "[::1]")],
    ],
)
def test_which_proxy(url, env, found):
    assert proxy_for(url, env) == found


@pytest.mark.parametrize("value", ["socks5://p:1", "http://", "p:port", "http://[p"])
def test_a_proxy_that_cannot_be_used_is_never_passed_over(value):
    with pytest.raises(Refused, match="https_proxy is no"):
        proxy_for("https://a.test", {"https_proxy": value})
