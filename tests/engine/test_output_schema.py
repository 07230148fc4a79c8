import json
import threading

import pytest
from pydantic import BaseModel

from deep_worker.config.options import json_schema
from deep_worker.engine.output_schema import Misfit, validated, validator
from deep_worker.errors import Refused
from tests.embedded import inside
from tests.fakes.model_server import Say

SCHEMA = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})


@pytest.mark.parametrize(
    "answer", [' {"n":1}\n', '```json\n{"n": 1}\n```', '```\r\n{"n": 1}\r\n```', '```json{"n":1}```']
)
def test_a_fence_is_removed(answer):
    assert validated(answer, SCHEMA) == '{"n": 1}'


@pytest.mark.parametrize("answer", ['Here: {"n": 1}', '{"n": 1, "m": NaN}', '{"n": 1, "m": 1e999}', "[" * 9999, "{}"])
def test_what_is_no_fitting_json_is_a_misfit(answer):
    with pytest.raises(Misfit):
        validated(answer, SCHEMA)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("{", "not JSON"),
        ('{"type": "text"}', r"At \$.type"),
        ('{"$schema": []}', "not a valid"),
        ('{"name": "Ann"}', "would accept any"),
        ('{"$ref": "#"}', "without end"),
        ('{"items": {"$ref": "#/$defs/gone"}}', "not in it"),
        ('{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "b.json"}]}', "not in it"),
    ],
)
def test_a_bad_schema_is_refused(schema, cause):
    with pytest.raises((Refused, ValueError), match=cause):
        validator(json_schema(schema))


def test_a_reference_reads_nothing(tmp_path):
    (other := tmp_path / "other.json").write_text(SCHEMA)
    with pytest.raises(Refused, match="Nothing is fetched"):
        validator(json.dumps({"properties": {"a": {"$ref": other.as_uri()}}}))


async def test_an_answer_goes_back_with_its_faults(rig, model):
    await rig.start(output_schema=SCHEMA)
    model.queue('{"n": "one"}', '{"n": 1}')
    assert (await rig.turn("Count")).turn.output == '{"n": 1}'
    assert SCHEMA in model.requests[0].system and "$.n: 'one' is not of type" in model.requests[1].last_text


async def test_the_tries_run_out_across_a_crash(rig, model):
    await rig.start(output_schema=SCHEMA)
    hold = threading.Event()
    model.respond = lambda request: Say("no", hold=hold if len(request.messages) > 4 else None)
    thread_id = (await rig.agent.inbox.send("new", "Count"))["thread_id"]
    async with rig.agent.threads.open(thread_id) as runner:
        await runner.thread.wait_until(lambda: runner.thread.row.turn.objections.get("output_invalid") == 2)
    await rig.start()
    hold.set()
    row = await rig.idle(thread_id)
    assert (row.status, row.code, row.steps, row.turn.output) == ("failed", "output_invalid", 4, "")


async def test_resuming_gives_new_tries(rig, model):
    await rig.start(output_schema=SCHEMA)
    row = await rig.turn("Count")
    model.queue("still no", '{"n": 2}')
    await rig.agent.inbox.resume(row.id)
    assert (await rig.idle(row.id)).turn.output == '{"n": 2}'


async def test_a_sub_agent_is_not_bound(rig, model):
    await rig.start(output_schema=SCHEMA)
    model.queue(Say(calls=[("task", {"description": "Count"})]), "Three.", '{"n": 3}')
    assert (await rig.turn("Delegate")).turn.output == '{"n": 3}'
    assert len(model.requests) == 3 and SCHEMA not in model.requests[1].system


async def test_python_takes_a_pydantic_model(world, model):
    class Bird(BaseModel):
        name: str

    class Flock(BaseModel):
        birds: list[Bird]

    model.queue('{"birds": [{}]}', '{"birds": [{"name": "heron"}]}')
    with inside(world) as create:
        result = await create(output_schema=Flock)[0].run("List them")
        with pytest.raises(Refused, match="not a valid JSON schema"):
            create(output_schema={"type": "text"})
    assert result.output == {"birds": [{"name": "heron"}]}


def test_every_client_gets_the_saved_schemas_output(world, model):
    (schema := world.workspace / "schema.json").write_text(SCHEMA)
    world.dw("a", "--output-schema", schema, "--notify", f"cat > {world.workspace}/told")
    schema.unlink()
    model.queue("One.", '```json\n{"n": 1}\n```')
    assert json.loads(world.cli("run", "--agent", "a", "Count").stdout) == {"n": 1}
    thread_id = world.cli_json("list")[0]["thread_id"]
    assert world.cli_json("wait", thread_id)["output"] == world.thread(thread_id)["output"] == {"n": 1}
    world.dw("--stop", "a")
    assert json.loads((world.workspace / "told").read_text())["output"] == {"n": 1}
