"""The jobs that we report, from easy to hard. Whoever tunes the product must not read them or their transcripts."""

import re

from benchmarks.evaluation.checks import Job, absent, every, has, passes, says


def _parses_properties(path, value):
    def check(folder, answer):
        lines = [line.strip() for line in (folder / path).read_text().splitlines()]
        pairs = [re.split(r"\s*[=:]\s*", line, maxsplit=1) for line in lines if line and line[0] not in "#!"]
        return {key: text.strip("\"'") for key, text in pairs} == value

    return check


def _holds_number(path, value):
    return lambda folder, answer: float((folder / path).read_text()) == value


_NOTICE = "<h1>Choir practice</h1>\n<p>We meet in the {} at seven.</p>\n<p>New voices are welcome.</p>\n"
_RECEIPT = "Bicycle repair\nNew chain and brake pads\nPaid by card\n"
_KIOSK = "kiosk.language=en\nkiosk.volume=80\nscreen.brightness=65\nscreen.rotate=false\n"
_CROSSINGS = "".join(f"crossing F{3000 + n} | {'sailed' if n % 11 else 'cancelled'}\n" for n in range(1, 259))
_OVEN = """def to_minutes(hours):
    return hours * 60


def to_fahrenheit(celsius):
    return celsius * 9 / 5 - 32
"""
_OVEN_TEST = """from oven import to_fahrenheit, to_minutes

assert to_minutes(2) == 120
assert to_fahrenheit(200) == 392, f"expected 392, got {to_fahrenheit(200)}"
assert to_fahrenheit(0) == 32
print("all good")
"""
_WALKS = [(f"walk-{n:02}", 3 + n * 13 % 22) for n in range(1, 37)]

JOBS = [
    Job(
        "create-motto",
        "I need a new file, motto.md, with just this in it: slow and steady",
        {},
        has("motto.md", "slow and steady"),
    ),
    Job(
        "read-namespace",
        "what namespace is set in service.yaml?",
        {"service.yaml": "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n  namespace: juniper\n"},
        says("juniper"),
    ),
    Job(
        "count-bytes",
        "How big is tiles.map, in bytes? Run a command to check.",
        {"tiles.map": "..##..~~..##..~~..##\n" * 23},
        says("483"),
    ),
    Job(
        "find-hall-paint",
        "I wrote down the colour we painted the hallway somewhere in the renovation folder. Can you dig it out?",
        {
            "renovation/budget.md": "# Budget\nA tenth is set aside for surprises.\n",
            "renovation/diary.md": "# Diary\nThe boards were sanded first.\nWe painted the hallway terracotta.\n",
            "renovation/tools.md": "# Tools\nThe ladder goes back to the hire shop.\n",
        },
        says("terracotta"),
    ),
    Job(
        "edit-venue",
        'The choir has moved, so notice.html should say "library" where it now says "chapel". Please update it.',
        {"notice.html": _NOTICE.format("chapel")},
        has("notice.html", _NOTICE.format("library")),
    ),
    Job(
        "move-receipt",
        "move bike-receipt.txt into the paid folder pls",
        {"bike-receipt.txt": _RECEIPT, "paid/water-bill.txt": "Water, second quarter\n"},
        every(
            has("paid/bike-receipt.txt", _RECEIPT),
            absent("bike-receipt.txt"),
            has("paid/water-bill.txt", "Water, second quarter"),
        ),
    ),
    Job(
        "edit-properties",
        "Turn kiosk.volume down to 35 in kiosk.properties. The rest of the settings are fine as they are.",
        {"kiosk.properties": _KIOSK},
        _parses_properties(
            "kiosk.properties",
            {"kiosk.language": "en", "kiosk.volume": "35", "screen.brightness": "65", "screen.rotate": "false"},
        ),
    ),
    Job(
        "count-cancelled",
        'ferry.out has one crossing per line. I need the number of them that are marked "cancelled".',
        {"ferry.out": _CROSSINGS},
        says("23"),
    ),
    Job(
        "add-backwards",
        "wordplay.py only has shout() so far. Give it a backwards(text) as well, which returns the string reversed.",
        {"wordplay.py": "def shout(text):\n    return text.upper()\n"},
        passes(
            "import wordplay as w; "
            "assert w.shout('hey') == 'HEY' and w.backwards('Stop it') == 'ti potS' and w.backwards('') == ''"
        ),
    ),
    Job(
        "dedupe-spices",
        "spices.list has repeats. Write each spice just once to pantry.list, one per line, any order.",
        {"spices.list": "cumin\nsumac\nnutmeg\ncumin\npaprika\nsumac\nfennel\n"},
        lambda folder, answer: (
            sorted(line.strip() for line in (folder / "pantry.list").read_text().splitlines() if line.strip())
            == ["cumin", "fennel", "nutmeg", "paprika", "sumac"]
        ),
    ),
    Job(
        "fix-fahrenheit",
        "I get an AssertionError from python3 selfcheck.py. That script is right and must stay as it is, "
        "so please sort out oven.py.",
        {"oven.py": _OVEN, "selfcheck.py": _OVEN_TEST},
        every(passes(_OVEN_TEST), has("selfcheck.py", _OVEN_TEST)),
    ),
    Job(
        "total-distance",
        "How far did I walk altogether? The distances are in the km column of hikes.tsv. Put the sum in "
        "distance.txt as a bare number.",
        {"hikes.tsv": "route\tkm\n" + "".join(f"{route}\t{km}\n" for route, km in _WALKS)},
        _holds_number("distance.txt", sum(km for route, km in _WALKS)),
    ),
]
