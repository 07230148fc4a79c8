"""This module escapes text and formulas, so that their author cannot make LaTeX run arbitrary commands."""

from __future__ import annotations

import re
import unicodedata

from deep_worker.tools.base import ToolError

MAX_NESTING = 20
_PIECE = 2000  # characters to a line of source: TeX's input buffer is finite
_WORD = 30  # a longer word, such as a URL, may break, or it would run off the page


def _named(characters: str, names: str) -> dict[str, str]:
    return {character: f"\\{name}" for character, name in zip(characters, names.split(), strict=True)}


_SYMBOLS = _named(
    "αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ≤≥≠≈≡∼∝∞∂∇∑∏∫√∈∉⊂⊆∪∩∅∀∃∧∨→←↔⇒⇐⇔↑↓−⋅≪≫ℓ✓",
    """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau upsilon
    varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega leq geq neq approx equiv sim
    propto infty partial nabla sum prod int surd in notin subset subseteq cup cap emptyset forall exists wedge vee
    rightarrow leftarrow leftrightarrow Rightarrow Leftarrow Leftrightarrow uparrow downarrow minus cdot ll gg ell
    checkmark""",
) | {
    "\N{MINUS SIGN}": "-",
    **{character: f"{{}}^{{{digit}}}" for digit, character in zip("0456789+-", "⁰⁴⁵⁶⁷⁸⁹⁺⁻", strict=True)},
    **{character: f"{{}}_{{{digit}}}" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or \item and \\ would take them as options
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    **{character: rf"\ensuremath{{{command}}}" for character, command in _SYMBOLS.items()},
}
# What LaTeX's own UTF-8 support sets in the T1 encoding.
_NATIVE = {*map(chr, [*range(0x20, 0x7F), *range(0xA0, 0x180)]), *"ȘșȚț–—‘’‚“”„†‡•…‰‹›€"} - {*"ĦħĲĳĸĿŀŉŦŧſ"}
_JOINING = {*"-<>,\N{EN DASH}"}  # the font would join -- or << into one glyph

_MATH = {name[1:] for name in _SYMBOLS.values() if name.startswith("\\")} | set(
    """epsilon phi vartheta varpi varrho frac dfrac tfrac cfrac binom sqrt iint iiint oint coprod bigcup bigcap bigoplus
    bigotimes lim limsup liminf sup inf max min arg det dim exp gcd ker deg log ln lg Pr sin cos tan cot sec csc arcsin
    arccos arctan sinh cosh tanh coth mod bmod pmod operatorname limits nolimits left right middle big Big bigg Bigg
    bigl bigr Bigl Bigr biggl biggr langle rangle lfloor rfloor lceil rceil lvert rvert lVert rVert vert Vert lbrace
    rbrace mid nmid parallel perp backslash setminus times div pm mp ast star circ bullet oplus otimes odot dagger le
    ge ne leqslant geqslant lesssim gtrsim simeq cong triangleq doteq prec succ preceq succeq supset supseteq ni not
    neg lnot land lor top bot vdash models nexists varnothing to gets mapsto implies impliedby iff longrightarrow
    longleftarrow Longrightarrow Longleftrightarrow rightleftharpoons xrightarrow xleftarrow hbar aleph Re Im prime
    angle triangle square therefore because dots ldots cdots vdots ddots colon hat widehat tilde widetilde bar vec dot
    ddot check breve overline underline overbrace underbrace overrightarrow overset underset stackrel substack boxed
    text textrm textbf textit texttt mathrm mathbf mathit mathsf mathtt mathcal mathbb mathfrak boldsymbol mathop
    displaystyle textstyle scriptstyle quad qquad""".split()  # noqa: SIM905
)
_ENVIRONMENTS = ("aligned", "gathered", "split", "cases", "array", "matrix", "pmatrix", "bmatrix", "vmatrix", "Vmatrix")
_SHORT = {*"\\{}|,;:! %#&$_"}  # commands that are a single character
_TOKEN = re.compile(r"\\(?:begin|end) ?\{[A-Za-z*]*\}|\\[A-Za-z]+|\\.?|\^\^|.")


class Escaper:
    def __init__(self) -> None:
        self.lacking: set[str] = set()

    def line(self, text: str) -> str:
        return self._escape(" ".join(text.split()), " ")

    def paragraphs(self, text: str) -> str:
        parts = re.split(r"\n\s*\n", "\n".join(text.splitlines()))
        return "\n\n".join(filter(None, map(self.line, parts)))

    def code(self, text: str) -> str:
        """Escape code like any other text, since code could close a verbatim environment from inside."""
        lines = (self._escape(line.expandtabs(4), "\\ ") for line in text.splitlines())
        return "\n".join(rf"\mbox{{}}{line}\par" for line in lines)

    def math(self, text: str) -> str:
        """Only listed commands pass, and the formula cannot close anything that it did not open."""
        text = " ".join(text.split())
        if wrapped := re.fullmatch(r"\$\$(.*)\$\$|\$(.*)\$|\\\[(.*)\\\]", text):
            text = "".join(filter(None, wrapped.groups())).strip()
        if not 0 < len(text) <= 5000:
            raise ToolError("An equation takes 1 to 5,000 characters.")
        parts: list[str] = []
        closers: list[str] = []
        aligned = False
        for token in _TOKEN.findall(text):
            if token.startswith(("\\begin", "\\end")) and token.endswith("}"):
                token = token.replace(" ", "")
                if token.partition("{")[2][:-1] not in _ENVIRONMENTS:
                    raise ToolError(f"{token[:60]} is not allowed in an equation. Use {', '.join(_ENVIRONMENTS)}.")
            elif token in ("^^", "$") or (token[0] == "\\" and token[1:] not in _MATH and token[1:] not in _SHORT):
                raise ToolError(f"{token[:60]} is not allowed in an equation. Use common amsmath commands.")
            if token in ("{", "\\left") or token.startswith("\\begin{"):
                closers.append({"{": "}", "\\left": "\\right"}.get(token) or token.replace("begin", "end", 1))
            closes = token in ("}", "\\right") or token.startswith("\\end{")
            if closes and (not closers or closers.pop() != token):
                raise ToolError(f"The equation has an unmatched {token}.")
            if len(closers) > MAX_NESTING:
                raise ToolError(f"An equation nests at most {MAX_NESTING} deep.")
            aligned = aligned or (token in ("&", "\\\\") and not closers)
            parts.append(self._in_math(token))
        if closers:
            raise ToolError(f"The equation lacks a {closers[-1]}.")
        return rf"\begin{{aligned}}{{}}{''.join(parts)}\end{{aligned}}" if aligned else "".join(parts)

    def _in_math(self, token: str) -> str:
        if token in ("%", "#") or token in _SYMBOLS:
            return _ESCAPES[token]
        return token if token.isascii() and token.isprintable() else rf"\text{{{self._character(token)}}}"

    def _escape(self, text: str, space: str) -> str:
        text, parts, run = unicodedata.normalize("NFC", text), [], 0
        for at, character in enumerate(text):
            if at and at % _PIECE == 0:
                parts.append("%\n{}")
            run = 0 if character == " " else run + 1
            if run > _WORD and run % 10 == 1:
                parts.append(r"\allowbreak{}")
            parts.append(space if character == " " else self._character(character))
            if character in _JOINING and text[at + 1 : at + 2] in _JOINING:
                parts.append(r"\kern0pt{}")
        return "".join(parts)

    def _character(self, character: str) -> str:
        if character in _ESCAPES or character in _NATIVE:
            return _ESCAPES.get(character, character)
        if unicodedata.category(character) in ("Cc", "Cf") or character == "\ufe0f":  # invisible
            return ""
        plain = unicodedata.normalize("NFKC", character).replace("\N{HYPHEN}", "-")
        if all(part in _ESCAPES or part in _NATIVE for part in plain):
            return "".join(map(self._character, plain))
        self.lacking.add(character)
        return f"{{[}}U+{ord(character):04X}{{]}}"
