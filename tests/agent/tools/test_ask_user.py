import pytest

from deep_worker.agent.tools.ask_user import Question
from dwcli.plain.ask import choices
from dwcli.plain.render import describe_approval


@pytest.mark.parametrize(("typed", "meant"), [("1", "red"), (" 2 ", "3"), ("3", "3"), ("9", "9"), ("green", "green")])
def test_a_number_picks_an_option(typed, meant):
    assert Question(question="Which?", options=["red", "3", "blue"]).meant(typed) == meant


def test_the_options_are_shown_as_choices():
    asked = {"question": True, "arguments": {"question": "Which?", "options": ["red", "blue"]}}
    assert describe_approval(asked) == "Question: Which?\n  1. red\n  2. blue"
    assert choices(asked) == {"1": "red", "2": "blue"}
