import pytest

from deep_worker.cli.flags import Parser, add_launch_flags, launch_flags
from deep_worker.config.options import Option, words
from deep_worker.config.settings import OPTIONS
from deep_worker.errors import Refused


def parse(*argv):
    parser = Parser("x")
    add_launch_flags(parser)
    return launch_flags(parser.read(argv))


def test_only_given_flags_are_passed_on_and_they_are_parsed():
    assert parse() == {}
    assert parse("-sp", "--max-steps", "0", "--use-sqlite", "--model", "Ollama:llama3:8b") == {
        "skip_permissions": True,
        "max_steps": 0,
        "memory_only": False,
        "provider": "ollama",
        "model": "llama3:8b",
    }


def test_every_flag_can_be_undone():
    for name, option in OPTIONS.items():
        assert parse(f"--no-{option.flag[2:]}") == {name: False if isinstance(option.default, bool) else None}


def test_a_newly_declared_list_gets_its_flags(monkeypatch):
    option = Option([], "a list", words, "X", repeat=True)
    option.__set_name__(object, "some_list")
    monkeypatch.setitem(OPTIONS, "some_list", option)
    assert parse("--some-list", "a", "--some-list", "b") == {"some_list": ["a", "b"]}
    assert parse("--no-some-list") == {"some_list": None}


@pytest.mark.parametrize("flag", ["-s", "-model", "--skip", "--memory-on"])
def test_no_abbreviations(flag):
    with pytest.raises(Refused, match="unrecognized"):
        parse(flag)


@pytest.mark.parametrize("text", ["-m is broken", "-h is too long", "- a list"])
def test_a_text_that_starts_like_a_flag_is_an_operand(text):
    parser = Parser("x")
    parser.add_argument("task")
    add_launch_flags(parser)
    assert parser.read([text]).task.strip() == text
