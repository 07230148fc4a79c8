import asyncio
import random
from contextlib import suppress

from deep_worker.errors import Conflict
from deep_worker.log.entries import Input


async def test_each_message_is_either_withdrawn_or_read_once(rig):
    dice, agent = random.Random(1), await rig.start()
    id = (await agent.inbox.send("new", "first"))["thread_id"]
    kept, withdrawn = ["first"], []
    for number in range(60):
        receipt = await agent.inbox.send(id, text := f"input {number}", steer=dice.random() < 0.6)
        await asyncio.sleep(dice.choice([0, 0, 0.001, 0.004, 0.02]))
        if dice.random() < 0.7:
            with suppress(Conflict):
                async with agent.threads.open(id) as runner:
                    withdrawn.append((await runner.withdraw(receipt["input_id"])).text)
                continue
        kept.append(text)
    await rig.idle(id)
    assert withdrawn and sorted(entry.text for entry in rig.entries(id) if isinstance(entry, Input)) == sorted(kept)
