"""Every flag and setting that takes a time or a duration reads it in the same way."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from deep_worker.config import options, retention, times

NOW = datetime(2027, 1, 15, 12, tzinfo=UTC).timestamp()


def test_any_moment_is_read_back_from_each_of_its_spellings():
    rng = random.Random(17)
    for _ in range(200):
        at = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=rng.randrange(10_000_000))
        day = rng.choice([f"{at:%Y-%m-%d}", f"{at.year}/{at.month}/{at.day}", f"{at:%Y%m%d}", f"{at:%G-W%V-%u}"])
        half = f"{at.hour % 12 or 12}:{at:%M}{'ap'[at.hour // 12]}m"
        clock = rng.choice([f"{at:%H:%M}", f"{at:%H.%M}", f"{at:%H%M}", f"{at.hour}:{at:%M:%S}", half])
        assert times.moment(text := f"{day} {clock}", NOW, UTC) == at, text


@pytest.mark.parametrize(
    ("text", "moment"),
    [("9am", "16T09:00"), ("5:30pm", "15T17:30"), ("tomorrow 9:00", "16T09:00"), ("noon", "16T12:00")],
)
def test_a_time_of_day_is_the_next_one(text, moment):
    assert times.moment(text, NOW, UTC, upcoming=True).isoformat() == f"2027-01-{moment}:00+00:00"


@pytest.mark.parametrize(
    "text", ["march", "monday", "7", "2027", "2027-W53-1", "0am", "24:00", "2027-02-30", "9:00 EST"]
)
def test_what_would_need_a_guess_is_refused(text):
    with pytest.raises(ValueError):
        times.moment(text, NOW)


@pytest.mark.parametrize(("text", "hours"), [("30 days", 720), ("12h", 12), ("1.5h", 1.5), (" 1H30min\r\n", 1.5)])
def test_time_outs_ages_and_cutoffs_agree(text, hours):
    assert options.seconds(text) == retention.age(text) == NOW - times.cutoff(text, NOW) == hours * 3600
