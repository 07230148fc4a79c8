from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deep_worker.client.stream import Draft
from dwcli.plain.ask import parse_answer

quick = settings(derandomize=True, database=None, deadline=None)


def play(attempts, whole):
    draft, events = Draft("text"), []
    for pieces in attempts:
        draft.rewind()
        for piece in pieces:
            events += draft.add(piece)
    return [*events, *draft.finish(whole)]


@quick
@given(st.lists(st.lists(st.text("ab", max_size=3))), st.text("ab"))
def test_deltas_since_the_last_discard_add_up_to_the_reply(attempts, whole):
    shown = ""
    for event in play(attempts, whole):
        shown = "" if event["type"] == "discard" else shown + event["text"]
    assert shown == whole


@quick
@given(st.text("ab"), st.lists(st.lists(st.integers(0, 20))))
def test_a_reply_that_is_sent_again_shows_once(whole, attempts):
    cuts = [sorted([0, *attempt]) for attempt in attempts]
    events = play([[whole[a:b] for a, b in pairwise(cut)] for cut in cuts], whole)
    assert "".join(event.get("text", "DISCARD") for event in events) == whole


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (" Y\n", {"approve": True}),
        ("yes", {"approve": True}),
        ("n", {"approve": False, "text": ""}),
        ("No, use git", {"approve": False, "text": "use git"}),
        ("yes but not there", None),
        ("now what", None),
        ("", None),
    ],
)
def test_only_a_bare_yes_approves(line, verdict):
    assert parse_answer({"question": False}, line) == verdict
