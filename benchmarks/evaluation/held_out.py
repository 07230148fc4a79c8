"""The jobs that we report, from easy to hard. Whoever tunes the product must not read them or their transcripts."""

import configparser

from benchmarks.evaluation.checks import Job, every, has, passes, says


def _parses_ini(path, value):
    def check(folder, answer):
        parser = configparser.ConfigParser()
        parser.read_string((folder / path).read_text())
        return {
            name: {key: text.strip("\"'") for key, text in parser[name].items()} for name in parser.sections()
        } == value

    return check


def _holds_number(path, value):
    return lambda folder, answer: float((folder / path).read_text()) == value


_LABEL = "Tomato chutney\nMade in September\nOnce opened, eat within six {}.\nKeep in the fridge.\n"
_SCANNER = "[scan]\ndpi = 150\nmode = gray\n\n[output]\nformat = pdf\n"
_BUILDS = "".join(f"build #{700 + n} ... {'success' if n % 12 else 'timeout'}\n" for n in range(1, 233))
_FLOOR = """def area(width, length):
    return width * length


def perimeter(width, length):
    return 2 * width + length
"""
_FLOOR_TEST = """import floor_plan

assert floor_plan.area(3, 5) == 15
assert floor_plan.perimeter(3, 5) == 16, "a 3 by 5 room has 16 metres of wall"
assert floor_plan.perimeter(4, 2) == 12
print("verified")
"""
_HARVEST = [(f"tree-{n:02}", 20 + n * 23 % 59) for n in range(1, 35)]

JOBS = [
    Job(
        "create-sign",
        "could you save the words closed until noon as a file named door-sign.txt",
        {},
        has("door-sign.txt", "closed until noon"),
    ),
    Job(
        "read-artifact",
        "Look at pom.xml and tell me the artifactId.",
        {
            "pom.xml": "<project>\n  <groupId>org.example</groupId>\n  <artifactId>lantern</artifactId>\n"
            "  <version>2.4</version>\n</project>\n"
        },
        says("lantern"),
    ),
    Job(
        "count-words",
        "Use the terminal to get me a word count for speech.txt.",
        {"speech.txt": "thank you all for coming here tonight\n" * 26},
        says("182"),
    ),
    Job(
        "find-spare-key",
        "Which neighbour has our spare key? It's in one of the notes in house/, I forget which.",
        {
            "house/bins.txt": "Glass is collected once a month.\n",
            "house/misc.txt": "The fuse box is under the stairs.\nOur spare key is with Marguerite next door.\n",
            "house/plants.txt": "Water the fern twice a week.\n",
        },
        says("Marguerite"),
    ),
    Job(
        "edit-label",
        'There\'s a mistake in jar-label.txt: "months" ought to be "weeks". Correct that for me.',
        {"jar-label.txt": _LABEL.format("months")},
        has("jar-label.txt", _LABEL.format("weeks")),
    ),
    Job(
        "copy-roster",
        "Put a copy of roster.txt in the handouts directory, under the same name. I still need the original.",
        {"roster.txt": "Early shift: Ines\nLate shift: Pavel\n", "handouts/directions.txt": "Use the side gate.\n"},
        every(
            has("handouts/roster.txt", "Early shift: Ines\nLate shift: Pavel"),
            has("roster.txt", "Early shift: Ines\nLate shift: Pavel"),
            has("handouts/directions.txt", "Use the side gate."),
        ),
    ),
    Job(
        "edit-ini",
        "My scans come out blurry. In scanner.ini, make the dpi 600 and don't touch anything else.",
        {"scanner.ini": _SCANNER},
        _parses_ini("scanner.ini", {"scan": {"dpi": "600", "mode": "gray"}, "output": {"format": "pdf"}}),
    ),
    Job(
        "count-timeouts",
        'Some of the builds listed in ci-history.txt ended in "timeout". How many exactly?',
        {"ci-history.txt": _BUILDS},
        says("19"),
    ),
    Job(
        "add-last-item",
        "Next to first() in sequences.py, write a last(items) that returns the final element of a list.",
        {"sequences.py": "def first(items):\n    return items[0]\n"},
        passes(
            "import sequences as s; items = [4, 9, 2, 7]; "
            "assert s.first(items) == 4 and s.last(items) == 7 and s.last(['x']) == 'x' and items == [4, 9, 2, 7]"
        ),
    ),
    Job(
        "sort-birds",
        "I'd like the lines of birds.txt in alphabetical order, saved as birds-az.txt.",
        {"birds.txt": "robin\nheron\nwren\navocet\nmagpie\ncurlew\n"},
        has("birds-az.txt", "avocet\ncurlew\nheron\nmagpie\nrobin\nwren"),
    ),
    Job(
        "fix-perimeter",
        "Something in floor_plan.py is off, because python3 verify_plan.py crashes. Track it down and fix it, "
        "without editing verify_plan.py.",
        {"floor_plan.py": _FLOOR, "verify_plan.py": _FLOOR_TEST},
        every(passes(_FLOOR_TEST), has("verify_plan.py", _FLOOR_TEST)),
    ),
    Job(
        "total-harvest",
        "orchard.json lists the apples picked from each tree. Get the total over all the trees and store it in "
        "crop.txt, digits only.",
        {
            "orchard.json": "[\n"
            + ",\n".join(f'  {{"tree": "{tree}", "apples": {apples}}}' for tree, apples in _HARVEST)
            + "\n]\n"
        },
        _holds_number("crop.txt", sum(apples for tree, apples in _HARVEST)),
    ),
]
