"""The jobs, from easy to hard. They alternate between the half that we tune on and the half that we report."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    name: str
    task: str
    files: dict[str, str]
    check: Callable[[Path, str], object]  # given the workspace and the answer; an exception counts as a failure


def says(right, *wrong):
    """The answer holds `right` as a whole word, its plural or a number, and none of the `wrong` ones."""

    def holds(word, answer):
        return re.search(rf"(?<![\w.]){re.escape(word)}s?(?!\w|\.\d)", answer, re.IGNORECASE)

    return lambda folder, answer: holds(right, answer) and not any(holds(word, answer) for word in wrong)


def has(path, text):
    """The file's lines are these, apart from blank lines and the space around each."""

    def lines(content):
        return [line.strip() for line in content.splitlines() if line.strip()]

    return lambda folder, answer: lines((folder / path).read_text()) == lines(text)


def passes(code):
    """Python code that uses the workspace's modules runs without an error."""

    def check(folder, answer):
        done = subprocess.run([sys.executable, "-B", "-c", code], cwd=folder, env={}, capture_output=True, timeout=20)
        return done.returncode == 0

    return check


def parses(path, value):
    return lambda folder, answer: json.loads((folder / path).read_text()) == value


def absent(*paths):
    return lambda folder, answer: not any((folder / path).exists() for path in paths)


def every(*checks):
    return lambda folder, answer: all(check(folder, answer) for check in checks)


_LOG = "".join(f"10:{n // 60:02}:{n % 60:02} {'INFO' if n % 17 else 'ERROR'} request served\n" for n in range(1, 241))
_SHOP = "def total(prices):\n    return sum(prices[1:])\n\n\ndef count(prices):\n    return len(prices)\n"
_SHOP_TEST = """from shop import count, total

assert count([2, 3]) == 2
assert total([2, 3, 5]) == 10, total([2, 3, 5])
print("ok")
"""
_STATS = """def mean(values):
    return sum(values) / (len(values) + 1)


def largest(values):
    return max(values)
"""
_STATS_TEST = """from stats import largest, mean

assert largest([1, 4]) == 4
assert mean([2, 4]) == 3, mean([2, 4])
print("ok")
"""

JOBS = [
    Job(
        "create-greeting",
        "Create a file named greeting.txt that contains the text: good morning",
        {},
        has("greeting.txt", "good morning"),
    ),
    Job(
        "create-status",
        "Make a file called status.txt whose content is the single word ready.",
        {},
        has("status.txt", "ready"),
    ),
    Job(
        "read-port",
        "Which port does config.ini set?",
        {"config.ini": "[server]\nhost = example.org\nport = 8472\nworkers = 4\n"},
        says("8472"),
    ),
    Job(
        "read-version",
        "What version number does package.json give?",
        {"package.json": '{\n  "name": "lantern",\n  "version": "3.14.2",\n  "private": true\n}\n'},
        says("3.14.2"),
    ),
    Job(
        "count-lines",
        "Count the lines in data.txt with a shell command, and tell me the number.",
        {"data.txt": "a row of data\n" * 37},
        says("37"),
    ),
    Job(
        "count-words",
        "Use a shell command to find out how many words essay.txt has.",
        {"essay.txt": "the tide came in and went out again\n" * 19},
        says("152"),
    ),
    Job(
        "find-code",
        "What is the server room code? It is in one of the files in the notes folder.",
        {
            "notes/food.txt": "The cafeteria opens at eight.\n",
            "notes/bikes.txt": "Bikes go in the yard.\n",
            "notes/building.txt": "The lift is slow.\nThe server room code is 4817.\n",
        },
        says("4817"),
    ),
    Job(
        "find-day",
        "One of the files under docs says on which weekday the backups run. Which day is it?",
        {
            "docs/intro.md": "# Welcome\nThis is the team's handbook.\n",
            "docs/holidays.md": "Ask a month ahead.\n",
            "docs/operations.md": "# Operations\nLogs are kept for a year.\nBackups run every Thursday.\n",
        },
        says("Thursday"),
    ),
    Job(
        "edit-flag",
        "In settings.py, change DEBUG from True to False. Leave the rest as it is.",
        {"settings.py": 'NAME = "kiosk"\nDEBUG = True\nCACHE = True\n'},
        has("settings.py", 'NAME = "kiosk"\nDEBUG = False\nCACHE = True'),
    ),
    Job(
        "edit-typo",
        'Fix the typo "recieve" in README.md.',
        {"README.md": "# Post\n\nYou can send letters.\nYou can recieve parcels.\n"},
        has("README.md", "# Post\nYou can send letters.\nYou can receive parcels."),
    ),
    Job(
        "rename-file",
        "Rename draft.txt to final.txt.",
        {"draft.txt": "The plan is agreed.\n"},
        every(has("final.txt", "The plan is agreed."), absent("draft.txt")),
    ),
    Job(
        "delete-temporary",
        "Delete all the .tmp files in this folder, and nothing else.",
        {"a.tmp": "x\n", "b.tmp": "y\n", "keep.txt": "mine\n"},
        every(absent("a.tmp", "b.tmp"), has("keep.txt", "mine")),
    ),
    Job(
        "append-item",
        "Add a line that says butter to the end of shopping.txt.",
        {"shopping.txt": "eggs\nflour\n"},
        has("shopping.txt", "eggs\nflour\nbutter"),
    ),
    Job(
        "edit-json",
        "Set retries to 5 in options.json, and keep the other values.",
        {"options.json": '{\n  "retries": 2,\n  "verbose": false,\n  "region": "north"\n}\n'},
        parses("options.json", {"retries": 5, "verbose": False, "region": "north"}),
    ),
    Job(
        "run-script",
        "Run report.py with python3, and tell me the number that it prints.",
        {"report.py": "print(sum(n * n for n in range(1, 58)))\n"},
        says("63365"),
    ),
    Job(
        "count-errors",
        "How many lines of app.log contain the word ERROR?",
        {"app.log": _LOG},
        says("14"),
    ),
    Job(
        "write-function",
        "Create a Python file maths.py with a function square(n) that returns n times n.",
        {},
        passes("from maths import square; assert square(7) == 49 and square(-2) == 4"),
    ),
    Job(
        "add-function",
        "Add a function is_even(n) to numbers_util.py that returns True for even numbers. Keep what is there.",
        {"numbers_util.py": "def double(n):\n    return 2 * n\n"},
        passes("from numbers_util import *; assert double(4) == 8 and is_even(6) and not is_even(7)"),
    ),
    Job(
        "find-definition",
        "Which file defines the function load_user? Give its path.",
        {
            "src/app.py": "from src.storage import load_user\n\nprint(load_user(1))\n",
            "src/views.py": "def home():\n    return 'hi'\n",
            "src/storage.py": "def load_user(id):\n    return {'id': id}\n",
        },
        says("storage.py"),
    ),
    Job(
        "sort-names",
        "Sort the lines of names.txt alphabetically, and save the result as sorted.txt.",
        {"names.txt": "walnut\nalder\nrowan\nbirch\nmaple\n"},
        has("sorted.txt", "alder\nbirch\nmaple\nrowan\nwalnut"),
    ),
    Job(
        "fix-total",
        "python3 test_shop.py fails. Fix the bug in shop.py so that it passes. Do not change the test.",
        {"shop.py": _SHOP, "test_shop.py": _SHOP_TEST},
        every(passes(_SHOP_TEST), has("test_shop.py", _SHOP_TEST)),
    ),
    Job(
        "fix-mean",
        "The check python3 test_stats.py fails. Repair stats.py, and leave the test alone.",
        {"stats.py": _STATS, "test_stats.py": _STATS_TEST},
        every(passes(_STATS_TEST), has("test_stats.py", _STATS_TEST)),
    ),
    Job(
        "rename-function",
        "Rename the function calc to area, both in shapes.py and where main.py uses it.",
        {
            "shapes.py": "def calc(w, h):\n    return w * h\n",
            "main.py": "from shapes import calc\n\nprint(calc(2, 3))\n",
        },
        passes("import main, shapes; assert shapes.area(2, 5) == 10 and not hasattr(shapes, 'calc')"),
    ),
    Job(
        "sum-column",
        "Add up the amount column of sales.csv, and write only the total to total.txt.",
        {"sales.csv": "item,amount\n" + "".join(f"item{n},{n * 37 % 101}\n" for n in range(1, 41))},
        has("total.txt", str(sum(n * 37 % 101 for n in range(1, 41)))),
    ),
]
HALVES = {"tuning": JOBS[0::2], "held-out": JOBS[1::2], "all": JOBS}
