import random
from types import SimpleNamespace

import pytest

from deep_worker.errors import Refused
from dwcli.interactive.completion import complete
from dwcli.interactive.slash.lines import is_command, is_secret, run
from dwcli.interactive.slash.table import COMMANDS

KEY = "0b1c2d3e-made-up-4f5a"


def test_commands_are_told_from_messages():
    for line in ["/help", " /NEW ", "/hepl", "/search it's /etc", "/", f"/config set apiKeys.exa\n{KEY}"]:
        assert is_command(line), line
    for line in ["", "hello /help", "/etc/hosts", "/tmp is full", "/new\nline", "// note", "/ 2", "/a.py fails"]:
        assert not is_command(line), line


def test_a_key_stays_out_of_the_history_whatever_the_typo():
    rng = random.Random(6)
    for _ in range(500):
        head = rng.choice(["/config set apiKeys.exa ", "/config set openrouterApiKey ", "/config set baseUrls.x "])
        at = rng.randrange(1, len(head))
        typo = rng.choice(["", rng.choice("aeiostx "), head[at].upper(), head[at] * 2])
        assert is_secret(line := head[:at] + typo + head[at + 1 :] + KEY), line
    for line in [f"/config {KEY}", f"dwcli config set apiKeys.exa {KEY}", f"export EXA_API_KEY={KEY}"]:
        assert is_secret(line), line
    for line in ["", "/config", "/config show", "/config set maxSteps 5", "/search keys", "where is the api key read?"]:
        assert not is_secret(line), line


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("/compact now", "Write it as: /summarize"),
        ("/new now", "Write it as: /new"),
        ("/steps -1", "Write it as: /steps"),
        ("/fork ²", "Write it as: /fork"),
        ("/search", "Write it as: /search TEXT"),
        ("/effort hi", "LEVEL is none, low"),
        ("/permissions alow x", "CHANGE is allow, ask, deny or remove"),
        ("/prune soon", "no date or age"),
        ("/export notes.txt", "Name the format"),
        (f"/config set apiKeys.exaa {KEY}", "Did you mean exa?"),
        (f"/config set apiKeys.exa Bearer {KEY}", "one word"),
        ("/config set maxSteps", "needs a value"),
        (f"/config apiKeys.exa {KEY}", "Write it as: /config"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_done(line, cause):
    with pytest.raises(Refused) as refusal:
        run(None, line)
    assert cause in str(refusal.value) and KEY not in str(refusal.value)


def test_every_command_explains_itself():
    said = []
    for name, command in COMMANDS.items():
        run(SimpleNamespace(say=said.append), f"{name} --help")
        assert command.summary in said.pop()


def test_tab_offers_commands_and_their_arguments():
    def offered(text):
        return [word for word, _ in complete(None, text)]

    assert offered("/") == list(COMMANDS)
    assert offered("/EX") == ["/exit", "/export"]
    assert offered("/config set apikeys.e") == ["apiKeys.exa", "apiKeys.eodhd"]
    assert offered("/config set max") == ["maxSteps", "maxOutputTokens"]
    assert offered("/config set apiKeys.exa ") == offered("hello /") == offered("") == []
