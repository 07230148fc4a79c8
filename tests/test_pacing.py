"""Long work in threads takes turns. These tests count slices and wait for events; they never time."""

import asyncio
import random
import threading
import time
from collections import Counter

import pytest

from deep_worker import pacing
from deep_worker.tools.limits import OutOfTime, in_thread


@pytest.fixture(autouse=True)
def every_check_ends_a_slice(monkeypatch):
    monkeypatch.setattr(pacing, "_FREE", 0)
    monkeypatch.setattr(pacing, "_SLICE", 0)
    monkeypatch.setattr(pacing, "_LONGEST_REST", 0)
    monkeypatch.setattr(pacing, "_STUCK", 60)


def endless(deadline):
    while True:
        deadline.check()


async def cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    async with asyncio.timeout(30):
        while pacing._LINE._pieces:
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("seed", range(3))
async def test_long_work_runs_one_piece_at_a_time_and_all_of_it_ends(seed):
    rng, inside, most = random.Random(seed), [], []

    def work(deadline, slices, fails):
        for _ in range(slices):
            deadline.check()
            inside.append(1)
            time.sleep(0)
            most.append(len(inside))
            inside.pop()
        if fails:
            raise ValueError
        return slices

    plans = [(rng.randrange(12), rng.random() < 0.2) for _ in range(30)]
    calls = [in_thread(lambda d, plan=plan: work(d, *plan), 60, rng.choice("abc")) for plan in plans]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert [r if isinstance(r, int) else type(r) for r in results] == [ValueError if f else n for n, f in plans]
    assert max(most) == 1 and not pacing._LINE._served


async def test_a_conversation_gets_its_share_however_many_pieces_another_has(monkeypatch):
    wait, slices, threads = pacing._LINE.wait, [], set()
    monkeypatch.setattr(pacing._LINE, "wait", lambda piece, served: wait(piece, 1))  # every slice weighs the same

    def work(deadline, name, count):
        threads.add((name, threading.get_ident()))
        for _ in range(count):
            deadline.check()
            slices.append(name)

    many = [asyncio.create_task(in_thread(lambda d: work(d, "many", 10**9), 60, "many")) for _ in range(100)]
    await in_thread(lambda d: work(d, "one", 50), 60, "one")
    shares = Counter("".join(name[0] for name in slices).strip("m"))
    await cancel(many)
    assert shares["o"] == 50 and shares["m"] <= 55  # equal turns for each piece would give it 200
    assert len(threads) <= pacing.AT_ONCE + 1


async def test_a_piece_that_hangs_holds_nobody_up(monkeypatch):
    monkeypatch.setattr(pacing, "_STUCK", 0.01)
    hangs, freed = threading.Event(), threading.Event()

    def hang(deadline):
        deadline.check()
        hangs.set()
        return freed.wait(30)

    hanging = asyncio.create_task(in_thread(hang, 60, "a"))
    await asyncio.to_thread(hangs.wait)
    await in_thread(lambda deadline: (deadline.check(), freed.set()), 60, "b")
    assert await hanging


async def test_only_a_piece_s_own_time_counts_against_its_deadline(monkeypatch):
    clock, wait = [1000.0], pacing._LINE.wait
    fake = type("Time", (), {**vars(time), "monotonic": staticmethod(lambda: clock[0])})
    monkeypatch.setattr("deep_worker.tools.limits.time", fake)
    monkeypatch.setattr(pacing, "time", fake)

    def long_wait(piece, served):
        clock[0] += 100
        wait(piece, served)

    def work(deadline):
        with pytest.raises(OutOfTime):
            for seconds in range(1, 99):  # noqa: B007
                clock[0] += 1
                deadline.check()
        return seconds

    monkeypatch.setattr(pacing._LINE, "wait", long_wait)
    assert await in_thread(work, 5) == 5


async def test_long_work_leaves_the_shared_threads_free_and_stops_when_cancelled():
    tasks = [asyncio.create_task(in_thread(endless, 60, str(number % 20))) for number in range(70)]
    await asyncio.sleep(0)
    async with asyncio.timeout(30):
        assert await asyncio.to_thread(int, "1") == 1
    await cancel(tasks)
    assert not pacing._LINE._running and not pacing._LINE._waiting
