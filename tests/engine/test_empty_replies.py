from tests.fakes.model_server import Say

LOOK = Say(calls=[("ls", {})])


async def test_an_empty_reply_after_a_result_is_asked_for_again(rig, model):
    model.queue(LOOK, Say(""), "Nothing is there.")
    await rig.start(provider="anthropic", model="claude-opus-5-6")
    row = await rig.turn("go")
    assert (row.status, rig.history(row.id)[-1]["content"]) == ("completed", "Nothing is there.")
    assert "was empty" in model.requests[-1].last_text


async def test_replies_that_stay_empty_fail_the_turn_with_the_cause(rig, model):
    model.queue(LOOK, Say(""), Say(" \n"), Say("", thinking="Hm."))
    row = await rig.turn("go")
    assert (row.status, row.code) == ("failed", "empty_reply") and "only reasoning" in row.reason
    assert (await rig.resume(row.id)).status == "completed" and rig.history(row.id)[-1]["content"] == "ok"
