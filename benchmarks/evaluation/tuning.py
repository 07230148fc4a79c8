"""The jobs that we tune on, from easy to hard."""

from benchmarks.evaluation.checks import Job, absent, every, has, parses, passes, says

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
        "create-status",
        "Make a file called status.txt whose content is the single word ready.",
        {},
        has("status.txt", "ready"),
    ),
    Job(
        "count-lines",
        "Count the lines in data.txt with a shell command, and tell me the number.",
        {"data.txt": "a row of data\n" * 37},
        says("37"),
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
        "count-errors",
        "How many lines of app.log contain the word ERROR?",
        {"app.log": _LOG},
        says("14"),
    ),
    Job(
        "add-function",
        "Add a function is_even(n) to numbers_util.py that returns True for even numbers. Keep what is there.",
        {"numbers_util.py": "def double(n):\n    return 2 * n\n"},
        passes("from numbers_util import *; assert double(4) == 8 and is_even(6) and not is_even(7)"),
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
        "sum-column",
        "Add up the amount column of sales.csv, and write only the total to total.txt.",
        {"sales.csv": "item,amount\n" + "".join(f"item{n},{n * 37 % 101}\n" for n in range(1, 41))},
        has("total.txt", str(sum(n * 37 % 101 for n in range(1, 41)))),
    ),
]
