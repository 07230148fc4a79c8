"""The HTML export is a single page that loads nothing and runs nothing."""

import html
from base64 import b64encode
from hashlib import sha256

from deep_worker.transcripts.answer import Answer
from deep_worker.transcripts.outline import Section, byline, sections, without_escapes
from deep_worker.transcripts.prose import Node
from deep_worker.transcripts.record import Record

_BASE = """
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere; }
pre { font: .8125rem/1.45 ui-monospace, monospace; background: #8882; border-radius: 4px; padding: .5rem .75rem; }
@page { margin: 18mm; }
@media print { :root { color-scheme: light; font-size: 13px; } body { font-size: 1rem; max-width: none; margin: 0; } }
"""
_THREAD_STYLE = """
h1 { font-size: 1.5rem; line-height: 1.25; margin-bottom: .25rem; }
h2, h3 { font-size: .875rem; margin: 0; break-after: avoid; }
h3 { font-weight: 500; margin-top: .5rem; }
time, header p { font-size: .8125rem; font-weight: 400; opacity: .75; }
time { float: right; margin-left: 1rem; }
section { border-left: 3px solid #8886; margin: 1.25rem 0; padding-left: 1rem; }
.input { border-color: #3478d4; }
.reply { border-color: #2c9664; }
.result { margin: -.5rem 0 1.25rem 1.2rem; }
section div, pre { white-space: pre-wrap; margin: .25rem 0; }
"""
_ANSWER_STYLE = """
h1, h2, h3, h4 { line-height: 1.25; break-after: avoid; }
p { white-space: pre-line; }
li > p { margin: .25rem 0; }
pre { white-space: pre-wrap; tab-size: 4; direction: ltr; }
code { font: .875em ui-monospace, monospace; background: #8882; border-radius: 4px; padding: .1em .3em; }
blockquote { border-left: 3px solid #8886; margin-inline: 0; padding-left: 1rem; }
table { border-collapse: collapse; display: block; margin: 1rem 0; overflow-x: auto; overflow-wrap: normal; }
th, td { border-bottom: 1px solid #8886; padding: .3rem .6rem; text-align: start; }
.center { text-align: center; }
.right { text-align: right; }
@media print { table { display: table; overflow-wrap: anywhere; } }
"""


def render(record: Record) -> str:
    title = record.row.title or record.row.id
    header = f"<header><h1>{_text(title)}</h1><p>{_text(byline(record))}</p></header>\n"
    return _page(title, _BASE + _THREAD_STYLE, f"{header}<main>\n{''.join(map(_section, sections(record)))}</main>")


def render_answer(answer: Answer) -> str:
    blocks = "\n".join(_element(node, outermost=True) for node in answer.nodes)
    return _page(answer.title, _BASE + _ANSWER_STYLE, f"<main>\n{blocks}\n</main>")


def _page(title: str, style: str, body: str) -> str:
    digest = b64encode(sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(title)}</title>\n<style>{style}</style>\n</head>\n<body>\n{body}\n</body>\n</html>\n"
    )


def _element(node: Node, outermost: bool = False) -> str:
    if isinstance(node, str):
        return _text(node)
    tag, given, *children = node
    names = {"href": "href", "start": "start", "align": "class"}
    attributes = "".join(f' {names[name]}="{_text(str(value))}"' for name, value in given.items() if name in names)
    if tag == "a":
        attributes += ' rel="noreferrer"'
    elif outermost:  # so that a list's marks lie on the side of its words
        attributes += ' dir="auto"'
    return "<hr>" if tag == "hr" else f"<{tag}{attributes}>{''.join(map(_element, children))}</{tag}>"


def _text(text: str) -> str:
    return html.escape(without_escapes(text))


def _section(section: Section) -> str:
    parts = [f'<section class="{section.kind}"><h2>{_text(section.heading)} <time>{section.time}</time></h2>']
    for block in section.blocks:
        if block.label:
            parts.append(f"<h3>{_text(block.label)}</h3>")
        text = _text(block.text.rstrip())
        parts.append(f"<pre>{text}</pre>" if block.code else f'<div dir="auto">{text}</div>')
    return "\n".join(parts) + "</section>\n"
