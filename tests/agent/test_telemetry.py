"""Traces, as a receiver built on `opentelemetry-proto` gets them."""

import asyncio
import gzip
import socket
import ssl
import subprocess
import threading
from http.server import ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from deep_worker.agent.telemetry import variables
from deep_worker.agent.telemetry.variables import collector_for, telemetry_warnings
from deep_worker.log.entries import Notice
from deep_worker.safety.secrets import mask
from tests.fakes.model_server import Say
from tests.fakes.serving import QuietHandler, serve_in_background
from tests.world import eventually

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.fixture
def receiver():
    class Handler(QuietHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
            if right := (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf"):
                server.headers, server.raw = self.headers, server.raw + body
                for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                    server.resource = values(group.resource)
                    server.spans += [span for scope in group.scope_spans for span in scope.spans]
            self.send_response(200 if right else 400)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.raw, server.url = [], b"", f"http://127.0.0.1:{server.server_port}"
        serve_in_background(server)
        yield server
        server.shutdown()


def values(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def tree(spans, parent=b""):
    children = sorted((span for span in spans if span.parent_span_id == parent), key=lambda s: s.end_time_unix_nano)
    return [(span.name, tree(spans, span.span_id)) for span in children]


def test_a_turn_with_a_sub_agent_is_one_trace_with_no_text(world, model, receiver):
    world.cli("run", "the daemon starts without the variables")
    task, read = ("task", {"description": "private job"}), ("read_file", {"file_path": "private.txt"})
    model.queue(Say(calls=[task]), Say(calls=[read]), "private report", "private answer")
    env = {ENDPOINT: f" {receiver.url}/ ", "OTEL_SERVICE_NAME": "ci", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=a%20b"}
    result = world.cli_json("run", "private task", env=env)
    eventually(lambda: tree(spans := receiver.spans) and spans)
    spans, chat = receiver.spans, ("chat fake-model", [])
    child = ("invoke_agent general-purpose", [chat, ("execute_tool read_file", []), chat])
    assert tree(spans) == [("invoke_agent default", [chat, ("execute_tool task", [child]), chat])]
    assert len({span.trace_id for span in spans}) == 1 and len({span.span_id for span in spans}) == len(spans) == 8
    by_id = {span.span_id: span for span in spans}
    for span in spans[:-1]:
        parent = by_id[span.parent_span_id]
        assert parent.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= parent.end_time_unix_nano
    assert sum(values(span).get("gen_ai.usage.input_tokens", 0) for span in spans) == result["usage"]["input_tokens"]
    assert [span.name for span in spans if span.status.code] == ["execute_tool read_file"]
    assert values(spans[-1])["gen_ai.conversation.id"] == result["thread_id"]
    assert b"private" not in receiver.raw
    assert (receiver.resource["service.name"], receiver.headers["x-key"]) == ("ci", "a b")


async def test_text_is_sent_when_asked_with_keys_masked_and_each_turn_has_its_trace(rig, world, model, receiver):
    world.env |= {ENDPOINT: receiver.url, "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    world.env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "True"
    (world.workspace / "a").write_text(f"noted {world.env['ANTHROPIC_API_KEY']}")
    model.queue(Say(calls=[("read_file", {"file_path": "a"})]), "my answer", "again")
    await rig.turn("more", (await rig.turn("my task")).id)
    eventually(lambda: len(tree(receiver.spans)) == 2)
    assert all(text in receiver.raw for text in (b"my task", b"noted", b"my answer"))
    assert b"made-up-key" not in receiver.raw and len({span.trace_id for span in receiver.spans}) == 2


async def test_a_turn_stays_in_its_trace_when_another_process_takes_it_up(rig, world, model, receiver):
    world.env[ENDPOINT], hold = receiver.url, threading.Event()
    model.queue(Say(calls=[("ls", {})]), Say("cut off", hold=hold), "done")
    thread_id = (await (await rig.start()).inbox.send("new", "go"))["thread_id"]
    await asyncio.to_thread(eventually, lambda: len(model.requests) == 2)
    await rig.start()
    hold.set()
    await rig.idle(thread_id)
    chat = ("chat fake-model", [])
    eventually(lambda: len(receiver.spans) >= 5)
    assert tree(receiver.spans) == [("invoke_agent rig", [chat, ("execute_tool ls", []), chat, chat])]
    assert sum("deep_worker.purpose" in values(span) for span in receiver.spans) == 1  # the request that was cut off
    assert len({span.trace_id for span in receiver.spans}) == 1


async def test_a_collector_that_never_answers_holds_up_neither_a_turn_nor_a_stop(rig, world):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        world.env |= {ENDPOINT: f"http://127.0.0.1:{silent.getsockname()[1]}", "OTEL_EXPORTER_OTLP_TIMEOUT": "9000000"}
        assert (await rig.turn("one")).status == "completed"
        silent.settimeout(30)
        with silent.accept()[0]:
            assert (await rig.turn("two")).status == "completed"
            await rig.agent.stop("now")


async def test_a_collector_with_its_own_certificate_that_asks_for_the_clients(rig, world, receiver, monkeypatch):
    certificate, key = str(world.root / "certificate.pem"), str(world.root / "key.pem")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED

    def accept():
        connection, address = receiver.socket.accept()
        return tls.wrap_socket(connection, server_side=True), address

    monkeypatch.setattr(receiver, "get_request", accept)
    files = {"CERTIFICATE": certificate, "CLIENT_CERTIFICATE": certificate, "CLIENT_KEY": key}
    world.env |= {f"OTEL_EXPORTER_OTLP_{name}": path for name, path in files.items()}
    world.env[ENDPOINT] = receiver.url.replace("http:", "https:")
    await rig.turn("one")
    eventually(lambda: tree(receiver.spans) == [("invoke_agent rig", [("chat fake-model", [])])])


async def test_a_missing_extra_gets_one_warning(rig, world, receiver, monkeypatch):
    monkeypatch.setattr(variables, "find_spec", lambda name: None)
    world.env[ENDPOINT] = receiver.url
    row = await rig.turn("two", (await rig.turn("one")).id)
    said = [entry.text for entry in rig.entries(row.id) if isinstance(entry, Notice)]
    assert row.status == "completed" and len(said) == 1 and "[otel]" in said[0] and not receiver.spans


def test_variables_that_turn_it_off_or_cannot_be_followed():
    on = {ENDPOINT: "http://127.0.0.1:1"}
    assert collector_for(on) and not collector_for({"OTEL_SERVICE_NAME": "a"})
    assert not collector_for(on | {"OTEL_SDK_DISABLED": "TRUE"})
    assert not collector_for(on | {"OTEL_TRACES_EXPORTER": "none"})
    assert collector_for(on | {"OTEL_TRACES_SAMPLER": "parentbased_always_off"}).ratio == 0
    for name, value in {"PROTOCOL": "grpc", "ENDPOINT": "host:4318", "HEADERS": "hunter2", "TIMEOUT": "soon"}.items():
        (warning,) = telemetry_warnings(on | {f"OTEL_EXPORTER_OTLP_{name}": value})
        assert name.lower() in warning.lower() and "hunter2" not in warning


async def test_only_the_headers_that_hold_credentials_are_masked(rig, world, receiver):
    headers = "x-team=platform-crew,x-author=somebody-else,"
    headers += "x-honeycomb-team=made-up-1234,authorization=Basic%20bWFkZTp1cA%3D%3D"
    world.env |= {ENDPOINT: receiver.url, "OTEL_EXPORTER_OTLP_HEADERS": headers}
    await rig.turn("one")
    masked = mask(headers)
    assert "platform-crew" in masked and "somebody-else" in masked
    assert "made-up-1234" not in masked and "bWFkZTp1cA" not in masked
