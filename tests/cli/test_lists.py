"""A setting's values may be listed with commas, where no value can hold one."""

import random

import pytest

from deep_worker.cli.flags import Parser, add_launch_flags, launch_flags
from deep_worker.config.rule_syntax import listed_rules
from deep_worker.errors import Refused
from dwcli.commands.config import parse_setting


def flags(*argv):
    add_launch_flags(parser := Parser("dwcli"))
    return launch_flags(parser.read(list(argv)))


def test_commas_list_values_in_the_config_and_in_flags():
    assert parse_setting("fallbackModel", "a, ollama:b:8b,") == ["a", "ollama:b:8b"]
    assert parse_setting("fallbackModel", '["a,b"]') == ["a,b"]
    assert parse_setting("permissions.deny", "Edit, Bash(cut -d, *)") == ["Edit", "Bash(cut -d, *)"]
    given = flags("--fallback-model", "a,b", "--fallback-model", "c", "--pass-env", "A,B", "--verify", "cut -d, x")
    assert given == {"fallback_model": ["a", "b", "c"], "pass_env": ["A", "B"], "verify": ["cut -d, x"]}
    with pytest.raises(Refused, match="it is empty"):
        parse_setting("fallbackModel", ",")


def test_joined_rules_come_apart_whole():
    rng = random.Random(3)
    rules = ["ls", "mcp__a__*", "Read(a,b)", "execute(python -c 'f(a),g(b)')", r"Edit(a\),b)"]
    for _ in range(100):
        chosen = rng.choices(rules, k=rng.randint(1, 4))
        assert listed_rules(",".join(chosen)) == chosen
