"""documents.generateLatex, checked by a real pdflatex."""

import os
import random
import shutil
import string
import subprocess
import unicodedata

import pytest

from deep_worker.config.settings import Settings
from deep_worker.safety.paths import Workspace
from deep_worker.safety.policy import decide
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.services import documents, latex, latex_text

[TOOL] = documents.tools(None, None)
HOSTILE = r"[*] \input{other} \end{flushleft} ^^5cinput 50% $5 a_b #1 & ~ -- --- << >> ,, !` ?` '' {{ " + '"q" |'
needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="pdflatex and pdftotext are not installed"
)


@pytest.fixture
def context(tmp_path):
    (tmp_path / "work").mkdir()
    return CallContext("t", "1.0", "t", Workspace(tmp_path / "work", tmp_path / "state"), {}, Settings(), tmp_path)


async def generate(context, *content, **more):
    return (await TOOL.run(TOOL.parse({"output_path": "a.tex", "content": list(content)} | more), context)).text


def compiled(context):
    root = context.workspace.root
    options = {"cwd": root, "env": {"PATH": os.environ["PATH"], "HOME": str(root)}, "capture_output": True}
    done = subprocess.run(["pdflatex", "-no-shell-escape", "-interaction=batchmode", "a.tex"], **options)
    log = (root / "a.log").read_text(errors="replace")
    assert done.returncode == 0 and "Missing character" not in log, log[log.find("\n!") :][:2000]
    return squeezed(subprocess.run(["pdftotext", "-raw", "a.pdf", "-"], **options).stdout.decode())


def squeezed(text):
    return "".join(unicodedata.normalize("NFKC", text).split())


@needs_tex
async def test_special_characters_come_out_as_text_everywhere(context):
    rng = random.Random(7)
    noise = [" ".join("".join(rng.choices(string.punctuation, k=8)) for _ in range(4)) + "." for _ in range(20)]
    noise.append("https://example.org/" + "0123456789" * 20)
    accents = "Café Müller señor Straße Øre «oui» “so” — €5 £3 ±2 α ≤ β"
    said = await generate(
        context,
        *({"type": kind, "text": HOSTILE} for kind in ("section", "subsection", "text", "code")),
        *({"type": kind, "items": [HOSTILE]} for kind in ("itemize", "enumerate")),
        {"type": "table", "headers": [HOSTILE], "rows": [[HOSTILE], [1.5], [None]], "caption": HOSTILE, "label": "t_1"},
        {"type": "figure_placeholder", "caption": HOSTILE},
        {"type": "text", "text": "\ufeff" + "\r\n\r\n".join([*noise, accents, "Cafe\u0301 中\x00"])},
        {"type": "equation", "text": r"$$E &= mc^2 \\ π &\le \left(\frac{1}{2}\right) 50%$$", "label": "eq:1"},
        title=HOSTILE,
        author=HOSTILE,
        date=HOSTILE,
        bibliography=[{"title": HOSTILE, "year": 2020}],
    )
    text = compiled(context)
    assert text.count(squeezed(HOSTILE)) == 14
    for part in (*noise, accents, "Café [U+4E2D]", "E = mc2", "50%", "1.5"):
        assert squeezed(part) in text
    assert said.endswith("appear as [U+XXXX]: 中")


@needs_tex
async def test_every_listed_character_command_and_package_compiles(context):
    characters = " ".join([*latex_text._NATIVE, *latex_text._ESCAPES])
    odd = {"left", "right", "middle", "limits", "nolimits"}
    sized = {name for name in latex_text._MATH if name.lower().rstrip("lr") in ("big", "bigg")}
    formulas = [f"\\{name}{'(' if name in sized else '{A}{B}'}" for name in sorted(latex_text._MATH - odd)]
    said = await generate(
        context,
        *({"type": kind, "text": characters} for kind in ("section", "text", "code")),
        *({"type": "equation", "text": formula} for formula in formulas),
        {"type": "equation", "text": r"\begin{pmatrix} a & b \\ c & d \end{pmatrix}"},
        {"type": "table", "rows": [["a", "b"]] * 120 + [["last row"]]},
        packages=list(latex.PACKAGES),
        document_class="Report",
    )
    assert "lastrow" in compiled(context) and "lacks" not in said


async def test_commands_cannot_be_smuggled_in(context):
    formulas = [
        *(r"\input{a}", r"\text{\write1{a}}", r"\csname input\endcsname", "^^5cinput", r"\\\input a", "a $ b", "a\\"),
        *(r"\end{equation}", r"\begin{input}{a}\end{input}", r"\begin{in put}", "}{", "{", "{" * 30 + "}" * 30, " "),
    ]
    for formula in formulas:
        with pytest.raises(ToolError, match=r"content\.0: .*equation"):
            await generate(context, {"type": "equation", "text": formula})
    text, trick = {"type": "text", "text": "a"}, r"a}\input{b"
    for block, more, expected in [
        ({"type": "section", "text": "a", "label": trick}, {}, "cannot be a label"),
        (text, {"bibliography": [{"title": "a", "key": trick}]}, "cannot be a label"),
        (text, {"document_class": trick}, "one of article"),
        (text, {"packages": ["shellesc"]}, "not allowed"),
        (text | {"items": ["lost"]}, {}, "takes only text"),
        ({"type": "video"}, {}, "content.0.type"),
        ({"type": "table", "rows": [[]]}, {}, "1 to 20 columns"),
        (text | {"text": "a" * 1_000_001}, {}, "Split it"),
        (text, {"output_path": "a.sh"}, "end in .tex"),
        (text, {"output_path": "../a.tex"}, "outside the workspace"),
    ]:
        with pytest.raises(ToolError, match=expected):
            await generate(context, block, **more)
    assert not list(context.spill.rglob("a.*"))


async def test_the_rules_of_write_file_and_its_own_both_apply(context):
    def parsed(path):
        return TOOL.parse({"output_path": path, "content": [{"type": "text", "text": "Hello"}]})

    async def verdict(path, **flags):
        context.settings = Settings(flags)
        return decide(await TOOL.action(parsed(path), context), context.settings).verdict

    assert await verdict("a.tex") == "allow"
    assert await verdict(".git/a.tex") == "ask"
    assert await verdict(".git/a.tex", allow=["write_file(.git/*)"]) == "allow"
    assert await verdict("kept/a.tex", deny=["write_file(kept/**)"], skip_permissions=True) == "deny"
    assert await verdict("a.tex", ask=["documents.generateLatex"]) == "ask"
    assert await verdict(".git/a.tex", deny=["documents.generateLatex"]) == "deny"
    assert "+Hello" in (await TOOL.preview(parsed("a.tex"), context)).text
    assert not list(context.workspace.root.iterdir())
