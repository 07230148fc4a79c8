"""The link under cuts and hangs, and the ways to name a host, with no ssh."""

import random
import shlex
import socket
import threading

import pytest

from deep_worker.cli.remote import choose
from deep_worker.cli.remote.holder import Holder
from deep_worker.cli.remote.link import Link, background, hang_up
from deep_worker.config import hosts
from deep_worker.config.file import Config
from deep_worker.errors import Refused
from tests.world import eventually


@pytest.mark.parametrize("seed", range(5))
def test_streams_arrive_whole_wherever_connections_are_cut(seed):
    chance = random.Random(seed)
    links = [Link(None), Link(None)]
    sent = [[chance.randbytes(chance.randint(1, 3000)) for _ in range(200)] for _ in links]
    got = [[], []]
    for link, chunks in zip(links, sent, strict=True):
        background(link.pour, 1, chunks)
    readers = [background(chunks.extend, link.drain(1)) for link, chunks in zip(links[::-1], got, strict=True)]

    def relay(source, sink, budget):
        try:
            while budget and (data := source.recv(budget)):
                sink.sendall(data)
                budget -= len(data)
        except OSError:
            pass
        hang_up(source)
        hang_up(sink)

    cuts = 0
    while any(reader.is_alive() for reader in readers):
        (a, near), (far, b) = socket.socketpair(), socket.socketpair()
        with a, near, far, b:
            threads = [background(links[0].carry, a, 0.2), background(links[1].carry, b, 0.2)]
            threads += [background(relay, *ends, chance.randint(1, 60_000)) for ends in ((near, far), (far, near))]
            for thread in threads:
                thread.join()
        cuts += 1
    assert got == sent and cuts > 5


def test_a_connection_that_hangs_is_given_up_even_in_the_midst_of_a_write():
    link, (ours, theirs) = Link(None), socket.socketpair()
    background(link.pour, 1, [bytes(60_000)] * 30)
    with ours, theirs:
        carrying = background(link.carry, ours, 0.05)
        eventually(lambda: not carrying.is_alive())


def test_a_holder_ends_its_command_when_nobody_returns():
    holder, ended = Holder({"port": 0}), threading.Event()
    holder._held.end = ended.set
    with socket.create_server(("127.0.0.1", 0)) as listener:
        holder.hold(listener, seconds=0.05)
    assert ended.is_set()


@pytest.mark.parametrize(
    ("argv", "host", "rest"),
    [
        (["--host", "a", "list"], "a", ["list"]),
        (["run", "--host=a:b", "go"], "a:b", ["run", "go"]),
        (["run", "--host=a is broken"], None, ["run", "--host=a is broken"]),
        (["mcp", "add", "x", "--", "serve", "--host", "a"], None, ["mcp", "add", "x", "--", "serve", "--host", "a"]),
    ],
)
def test_the_flag_is_taken_only_where_it_is_ours(argv, host, rest, monkeypatch):
    monkeypatch.delenv("DEEP_WORKER_HOST", raising=False)
    choice, left = choose(argv)
    assert (choice and choice.host, left) == (host, rest)


def test_addresses():
    config = Config({"hosts": {"Build": " me@server:app "}})
    found = [hosts.find(config, address) for address in ("build", "Build:/x", "me@[::1]:a b:c", "other")]
    expected = [("me@server", "app"), ("me@server", "/x"), ("me@::1", "a b:c"), ("other", "")]
    assert [(host.ssh, host.dir) for host in found] == expected
    for address in ("-oProxyCommand=x", "me@-x", "a b", "a;b", "$(x)", ":dir", "ssh://a:22"):
        with pytest.raises(Refused):
            hosts.find(config, address)


def test_via_and_differing_versions(world):
    def via(script, code):
        return world.cli("--via", shlex.join(["sh", "-c", script, "-"]), "version", code=code)

    newer = via('echo deep-worker-link 1 9.0; "$@" | { read -r _; read -r _; cat; }', 0)
    assert newer.stdout.startswith("dwcli ") and "has deep-worker 9.0, and this machine has" in newer.stderr
    assert "Install the same version" in via("echo deep-worker-link 2 9.0; cat", 2).stderr
    assert "an older deep-worker" in via('echo "dwcli: unrecognized arguments: $2" >&2; exit 2', 2).stderr
