"""A run's figures as Markdown, for the terminal and for the marked parts of the docs."""

import re
from statistics import median

from benchmarks import chart
from benchmarks.peers.drivers import CONTENDERS, OURS
from benchmarks.standings import failure, failures, standings

PAGES = ("docs/performance.md", "README.md")
_CHART = "overhead.svg"
# A part names what it holds: any of _PARTS, or groups of our own rows.
_MARKED = re.compile(r"(<!-- bench: ([\w ]+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def _table(head, rows, figures=()):
    rule = ["---:" if column in figures else "---" for column in range(len(head))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *rows))


def _quoted(message):
    """The end of a program's own words, as code that cannot break a table or a marker."""
    return f"`{' '.join(re.sub(r'[`|<>]', ' ', message).split())[-300:]}`"


def _number(value):
    return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def _cell(standing, name):
    if name not in standing.values:
        return "not run"
    return "**failed**" if (value := standing.value(name)) is None else _number(value) + standing.unit


def _verdict(result, passed):
    return "not judged" if passed is None or result["quick"] else "met" if passed else "**missed**"


def _target(result, standing):
    return f"{standing.target.words}: {_verdict(result, standing.met())}" if standing.target else "none"


def _race(result):
    names = [name for name in CONTENDERS if name in result["contenders"]]
    rows = [[s.title, *(_cell(s, name) for name in names), _target(result, s)] for s in standings(result)]
    table = _table(["", *names, "Target"], rows, range(1, len(names) + 1))
    notes = [f"- {name} failed the {job} job: {_quoted(why)}" for job, name, why in failures(result)]
    return "\n\n".join(filter(None, [table, "\n".join(notes)]))


def _range(standing, name):
    runs = standing.values.get(name)
    return f"{_number(min(runs))} to {_number(max(runs))}{standing.unit}" if runs else "no figure"


def _spread(result):
    timed = [s for s in standings(result) if s.unit in (" ms", " s") and s.best()]
    rows = [
        [s.title, str(len(s.values[s.best()])), _range(s, OURS), f"{_range(s, s.best())} ({s.best()})"] for s in timed
    ]
    return _table(["Fastest and slowest run", "Runs", OURS, "Best peer"], rows, (1, 2, 3))


def _against(ours, best):
    if ours is None or best is None or min(ours, best) <= 0:
        return "no ratio"
    if (ratio := round(max(ours, best) / min(ours, best), 1)) == 1:
        return "level"
    return f"{ratio}× better" if ours < best else f"**{ratio}× worse**"


def _headline(result):
    rows = []
    for standing in standings(result):
        best = standing.best()
        peer = f"{_cell(standing, best)} ({best})" if best else "none finished"
        against = _against(standing.value(OURS), standing.value(best))
        rows.append([standing.title, _cell(standing, OURS), peer, against])
    table = _table(["Lower is better", OURS, "Best peer", "Ours is"], rows, (1, 2))
    notes = " ".join(f"{name} failed the {job} job." for job, name, _ in failures(result))
    return f"{table}\n\n{notes}".strip()


def _machine(result):
    machine = "{cores} cores of {cpu} with {memory_gb} GB, under {system}, at a load of {load} before it began"
    versions = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
    took = f"The run took {result['seconds'] / 60:.1f} minutes on {machine.format(**result['hardware'])}."
    return f"{took} Versions: {versions}."


def _own(result, groups):
    rows = []
    for group in groups:
        for row in result["rows"][group]:
            target = row["target"] if row["passed"] is None else f"{row['target']}: {_verdict(result, row['passed'])}"
            rows.append([row["work"], row["measured"], target])
        if group in result["broken"]:
            rows.append([f"The rest of `{group}`", f"**failed**: {_quoted(result['broken'][group])}", ""])
    return _table(["", "Measured", "Target"], rows)


def _picture(result):
    return f"![Overhead against step number, for each contender that finished]({_CHART})"


_PARTS = {"race": _race, "spread": _spread, "headline": _headline, "machine": _machine, "chart": _picture}


def text(result):
    parts = [_race(result)] if result["race"] else []
    parts += [_own(result, result["rows"])] if result["rows"] else []
    return "\n\n".join([*parts, _machine(result)])


def went_well(result):
    verdicts = [s.met() for s in standings(result)] + [r["passed"] for rows in result["rows"].values() for r in rows]
    return not (failures(result) or result["broken"]) and (result["quick"] or False not in verdicts)


def write(result, root):
    """Fill the marked parts of the pages, and draw the chart. Nothing is written unless all of it can be."""

    def fill(found):
        body = _PARTS[found[2]](result) if found[2] in _PARTS else _own(result, found[2].split())
        return f"{found[1]}\n{body}\n\n{found[3]}"

    files = {}
    for page in PAGES:
        files[page], count = _MARKED.subn(fill, (root / page).read_text())
        if not count:
            raise ValueError(f"{page} has no part between <!-- bench: NAME --> and <!-- /bench -->")
    lines = {
        name: [median(step) for step in zip(*(run["overhead_ms"] for run in runs), strict=True)]
        for name, runs in result["race"]["read"].items()
        if not failure(runs)
    }
    files[f"docs/{_CHART}"] = chart.draw(lines)
    for name, content in files.items():
        (root / name).write_text(content)
