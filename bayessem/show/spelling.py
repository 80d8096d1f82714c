"""Names as plain text and as TeX, in which a user's text stays text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega"
)
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
LETTERS = {
    name: unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")
    for case, names in (("SMALL", _GREEK), ("CAPITAL", _CAPITALS))
    for name in names.split()
}
_SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"
_IN_MATH = {c: f"\\{c}" for c in "#$%&_{}"} | {"\\": r"\backslash ", "^": r"\wedge ", "~": r"{\sim}", "|": r"\vert "}
_IN_MATH |= {c: f"{{{c}}}" for c in "<>"} | {letter: f"\\{name} " for name, letter in LETTERS.items()}
_IN_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after a line's end, these two would be read as its options
    "*": "{*}",
    "-": "-{}",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "−": "$-$",
    "×": r"$\times$",
    "²": "$^2$",
    "√": r"$\surd$",
    "∞": r"$\infty$",
    "●": r"$\bullet$",
    "◇": r"$\diamond$",
    "→": r"$\to$",
    "↔": r"$\leftrightarrow$",
    **{small: f"$_{digit}$" for digit, small in enumerate(_SUBSCRIPTS)},
    **{letter: f"$\\{name}$" for name, letter in LETTERS.items()},  # pdfLaTeX knows these only as mathematics
}
_SPECIAL = re.compile(f"([{re.escape(''.join(_IN_MATH))}])")


@dataclass(frozen=True, slots=True)
class Spelling:
    text: str
    tex: str

    def primed(self) -> "Spelling":
        return Spelling(f"{self.text}'", f"{{{self.tex}}}'")


def tex_text(text: str) -> str:
    """Return text for TeX's math mode. MathJax knows no escapes within \\text, so special characters stand outside."""
    return "".join(_IN_MATH.get(piece) or rf"\text{{{piece}}}" for piece in _SPECIAL.split(text) if piece)


def latex_escaped(text: str) -> str:
    """Return text for LaTeX's text mode, in which a number's minus is a true one."""
    return re.sub(r"(?<![^\s\[(])-(?=\.?\d)", "−", text).translate(str.maketrans(_IN_LATEX))


def in_greek(name: str) -> str:
    """Return `gamma1` as a Greek letter with a subscript, in plain characters. Other names stay as they are."""
    stem, digits = _stem_and_digits(name)
    return LETTERS[stem] + "".join(_SUBSCRIPTS[int(digit)] for digit in digits) if stem in LETTERS else name


def named(name: str) -> Spelling:
    """Typeset `lambda2` as a Greek letter with a subscript, `x1` likewise, and other names as they are."""
    stem, digits = _stem_and_digits(name)
    if stem not in LETTERS and len(stem) != 1:
        return Spelling(name, tex_text(name))
    letter = f"\\{stem}" if stem in LETTERS else stem
    return Spelling(name, f"{letter}_{{{digits}}}" if digits else letter)


def _stem_and_digits(name: str) -> tuple[str, str]:
    """Split `beta_12` into "beta" and "12". A name of any other form has neither."""
    match = re.fullmatch(r"([A-Za-z]+)_?([0-9]*)", name)
    return (match[1], match[2]) if match else ("", "")


def indexed(letter: str, names: Sequence[str] = (), block: str = "") -> Spelling:
    """Return a letter with variables as its subscript, and a block's suffix, such as "[boys]", above."""
    text = LETTERS.get(letter, letter) + (f"[{','.join(names)}]" if names else "") + block
    below = f"_{{{','.join(named(name).tex for name in names)}}}" if names else ""
    return Spelling(text, named(letter).tex + below + (f"^{{({tex_text(block[1:-1])})}}" if block else ""))
