from tests.fakes.model_server import Say

LOOK = Say(calls=[("ls", {})])


def test_an_empty_reply_after_a_result_is_asked_for_again(world, model):
    model.queue(LOOK, Say(""), "Nothing is there.")
    assert (
        world.cli_json("run", "--provider", "anthropic", "--model", "claude-opus-5-6", "go")["text"]
        == "Nothing is there."
    )
    assert "was empty" in model.requests[-1].last_text


def test_replies_that_stay_empty_fail_the_turn_with_the_cause(world, model):
    model.queue(LOOK, Say(""), Say(" \n"), Say("", thinking="Hm."))
    failed = world.cli_json("run", "go", code=1)
    assert failed["code"] == "empty_reply" and "only reasoning" in failed["reason"]
    assert world.cli_json("resume", failed["thread_id"])["text"] == "ok"
