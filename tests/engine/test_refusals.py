"""Refusals that another request can get past."""

from tests.fakes.model_server import Fail

ODD = Fail(400, "Bad request")


async def long_thread(rig, model):
    model.queue("word " * 2000)
    return (await rig.turn("Write a lot.")).id


def summaries(rig, thread_id):
    return sum(entry.kind == "summary" for entry in rig.entries(thread_id))


async def test_an_unexplained_400_on_the_largest_request_is_tried_after_a_summary(rig, model):
    thread_id = await long_thread(rig, model)
    model.queue(ODD, "A summary.", "Done.")
    assert (await rig.turn("More.", thread_id)).status == "completed" and summaries(rig, thread_id) == 1


async def test_it_is_tried_only_once(rig, model):
    thread_id = await long_thread(rig, model)
    model.queue(ODD, "A summary.", ODD)
    assert (await rig.turn("More.", thread_id)).status == "failed" and len(model.requests) == 4


async def test_a_short_thread_is_not_summarised(rig, model):
    model.queue("Hello.", ODD)
    thread_id = (await rig.turn("Hi.")).id
    assert (await rig.turn("More.", thread_id)).status == "failed" and len(model.requests) == 2


async def test_a_refused_setting_uses_up_no_retry(rig, model):
    await rig.start(
        provider="openai-compatible", model="plain", base_url=f"{model.url}/v1", effort="low", max_retries=0
    )
    model.queue(Fail(400, "reasoning_effort is not supported"))
    assert (await rig.turn("Hi.")).status == "completed"
