"""Overhead against step number, as SVG. It has no background, and its colours show on light and dark pages."""

import math
from statistics import median

_COLOURS = {
    "deep-worker": "#1f9e55",
    "pi": "#a46be0",
    "Codex": "#1aa3a3",
    "Claude Code": "#d9632b",
    "opencode": "#d4569b",
    "deepagents": "#b08d1a",
    "floor": "#3b8eea",
}
_INK = "#7d8590"
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 570, 44, 340
_POINTS = 22


def draw(overheads):
    """`overheads` maps each contender to its milliseconds at each step."""
    steps = max(map(len, overheads.values()))
    span = max(steps // _POINTS, 1)
    lines = {
        name: [(at + span / 2, median(values[at : at + span])) for at in range(0, steps, span)]
        for name, values in overheads.items()
    }
    powers = [math.log10(ms) for line in lines.values() for _, ms in line]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(step):
        return round(_LEFT + (_RIGHT - _LEFT) * step / steps, 1)

    def y(ms):
        return round(_BOTTOM - (_BOTTOM - _TOP) * (math.log10(ms) - low) / (high - low), 1)

    def text(x, y, words, anchor="start", colour=_INK):
        return f'<text x="{x}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    title = f"Overhead per step, log scale; each point is the median of {span} steps"
    parts = [f"<title>{title}</title>", text(_LEFT, 22, title), text(x(steps / 2), _BOTTOM + 44, "Step", "middle")]
    for ms in (10**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{_LEFT} {y(ms)}H{_RIGHT}" stroke="{_INK}" stroke-opacity="0.35"/>')
        parts.append(text(_LEFT - 8, y(ms) + 5, f"{ms:,g} ms", "end"))
    parts += [text(x(step), _BOTTOM + 22, f"{step:,}", "middle") for step in range(0, steps + 1, 2 * span)]
    label = 0
    for name, line in sorted(lines.items(), key=lambda item: -item[1][-1][1]):
        points = " ".join(f"{x(step)},{y(ms)}" for step, ms in line)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{_COLOURS[name]}" stroke-width="2.5"/>')
        label = max(y(line[-1][1]) + 5, label + 18)  # lines that end together keep their names apart
        parts.append(text(_RIGHT + 8, label, name, colour=_COLOURS[name]))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 690 396" font-family="sans-serif" font-size="14">'
    return "\n".join([head, *parts, "</svg>\n"])
