from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deep_worker.client.stream import Draft, PendingApprovals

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


def ask(id, thread_id="root"):
    return {"type": "ask", "id": id, "thread_id": thread_id}


def live(*approvals):
    return {"type": "live", "approvals": list(approvals)}


@pytest.mark.parametrize(
    ("events", "waiting"),
    [
        pytest.param([ask("a")], [], id="a stored ask may be answered already"),
        pytest.param([ask("a"), live(ask("a")), ask("a"), ask("b")], ["a", "b"], id="each waits once, in order"),
        pytest.param([live(ask("a"), ask("b")), {"type": "answer", "id": "a"}], ["b"], id="an answer settles one"),
        pytest.param([live(ask("a")), {"type": "turn_end"}], [], id="the turn's end settles all"),
        pytest.param([live(ask("a")), {"type": "reconnect"}, ask("b"), live()], [], id="a new connection starts anew"),
        pytest.param(
            [live(ask("a"), ask("b", "sub")), {"type": "child", "thread_id": "sub", "status": "interrupted"}],
            ["a"],
            id="a sub-agent's end settles its own",
        ),
    ],
)
def test_pending_approvals_follow_the_events(events, waiting):
    approvals = PendingApprovals()
    for event in events:
        approvals.take(event)
    assert list(approvals.waiting) == waiting
