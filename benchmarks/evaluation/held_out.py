"""The jobs that we report, from easy to hard. Whoever tunes the product must not read them or their transcripts."""

import tomllib

from benchmarks.evaluation.checks import Job, absent, every, has, passes, says


def _parses_toml(path, value):
    return lambda folder, answer: tomllib.loads((folder / path).read_text()) == value


def _holds_number(path, value):
    return lambda folder, answer: float((folder / path).read_text()) == value


_COMPOSE = 'services:\n  cache:\n    image: "redis"\n    container_name: pelican\n    restart: always\n'
_INVITATION = "Hi all,\n\nThe workshop starts at ten in the {} room.\nPlease bring a laptop.\n"
_SITE = 'title = "Field Notes"\ntheme = "paper"\ndrafts = true\npaginate = 8\n'
_PARCELS = "".join(f"PK{5000 + n * 7}\t{'delivered' if n % 9 else 'returned'}\n" for n in range(1, 211))
_GRADES = """def passed(score):
    return score > 50


def percent(points, possible):
    return 100 * points / possible
"""
_GRADES_TEST = """from grades import passed, percent

assert percent(9, 12) == 75
assert passed(80) and not passed(49)
assert passed(50), "a score of exactly 50 is a pass"
print("all good")
"""
_RIDES = [(f"2024-05-{n:02}", 12 + n * 29 % 67) for n in range(1, 32)]

JOBS = [
    Job(
        "create-owner",
        "I need a new file, OWNER, with just this in it: platform team",
        {},
        has("OWNER", "platform team"),
    ),
    Job(
        "read-container",
        "what's the container called in compose.yaml?",
        {"compose.yaml": _COMPOSE},
        says("pelican"),
    ),
    Job(
        "count-bytes",
        "How big is export.dat, in bytes? Run a command to check.",
        {"export.dat": "0f3a 77c1 be09 d452 e8\n" * 29},
        says("667"),
    ),
    Job(
        "find-caterer",
        "I wrote down who is catering the party somewhere in the planning directory. Can you find their name?",
        {
            "planning/guests.txt": "About forty people have said yes.\n",
            "planning/calls.txt": "The hall is booked.\nOkafor will do the catering for the party.\n",
            "planning/music.txt": "Borrow the big speakers.\n",
        },
        says("Okafor"),
    ),
    Job(
        "edit-room",
        'We moved rooms, so invitation.txt should say "Cedar" where it now says "Harbour". Please update it.',
        {"invitation.txt": _INVITATION.format("Harbour")},
        has("invitation.txt", _INVITATION.format("Cedar")),
    ),
    Job(
        "move-invoices",
        "Move the two invoice files into the paid folder. The quote stays where it is.",
        {
            "invoice-31.txt": "Roof repair\n",
            "invoice-32.txt": "New gutter\n",
            "quote-7.txt": "Chimney\n",
            "paid/receipt-4.txt": "Ladder hire\n",
        },
        every(
            has("paid/invoice-31.txt", "Roof repair"),
            has("paid/invoice-32.txt", "New gutter"),
            has("paid/receipt-4.txt", "Ladder hire"),
            has("quote-7.txt", "Chimney"),
            absent("invoice-31.txt", "invoice-32.txt", "paid/quote-7.txt"),
        ),
    ),
    Job(
        "edit-toml",
        "Bump paginate to 20 in site.toml. The other settings are fine.",
        {"site.toml": _SITE},
        _parses_toml("site.toml", {"title": "Field Notes", "theme": "paper", "drafts": True, "paginate": 20}),
    ),
    Job(
        "count-returns",
        'parcels.tsv has one parcel per row. Tell me how many are marked "returned".',
        {"parcels.tsv": _PARCELS},
        says("23"),
    ),
    Job(
        "add-conversion",
        "durations.py also needs a to_seconds(minutes) function that gives back the number of seconds. Can you add it?",
        {"durations.py": "def to_minutes(hours):\n    return hours * 60\n"},
        passes(
            "import durations as d; assert d.to_minutes(2) == 120 and d.to_seconds(3) == 180 and d.to_seconds(1) == 60"
        ),
    ),
    Job(
        "uppercase-coupons",
        "Convert everything in coupons.txt to upper case and put the output in coupons-print.txt.",
        {"coupons.txt": "spring10\nfreeship\nwelcome5\nbundle2\nloyal15\n"},
        has("coupons-print.txt", "SPRING10\nFREESHIP\nWELCOME5\nBUNDLE2\nLOYAL15"),
    ),
    Job(
        "fix-pass-mark",
        "I get an AssertionError from python3 check_grades.py. The checks are right, so get them passing by "
        "correcting grades.py only.",
        {"grades.py": _GRADES, "check_grades.py": _GRADES_TEST},
        every(passes(_GRADES_TEST), has("check_grades.py", _GRADES_TEST)),
    ),
    Job(
        "total-distance",
        "Work out how many km I rode altogether from rides.jsonl, then save that number, with no unit, in may.txt.",
        {"rides.jsonl": "".join(f'{{"date": "{date}", "km": {km}}}\n' for date, km in _RIDES)},
        _holds_number("may.txt", sum(km for date, km in _RIDES)),
    ),
]
