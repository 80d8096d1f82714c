"""Equations as Brunner writes them, such as Y1 = alpha1 + gamma1*X + epsilon1."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.description import limits
from bayessem.spec.description.table import Block, Parameter
from bayessem.syntax.scanner import Span, quote
from bayessem.translate.writing import Plan, row, text_of

type Entry = float | str

MAX_CHARACTERS = 20_000
_GREEK = "alpha|beta|gamma|delta|epsilon|zeta|theta|kappa|lambda|mu|nu|rho|sigma|tau|phi|psi|omega"
_ERROR = re.compile(r"(?:epsilon|zeta|e|delta)(?:[0-9]*|_\w+)")
_MEASUREMENT_ERROR = re.compile(r"(?:e|delta)(?:[0-9]*|_\w+)")
_COEFFICIENT = re.compile(rf"(?:{_GREEK})(?:[0-9]*|_\w+)|[ab]0")
_NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
_NAME = r"[^\W\d][\w.]*"
_TERM = re.compile(
    rf"\s*(?P<sign>[-+]?)\s*(?:(?P<weight>{_NUMBER}|{_NAME}(?=[ *]+[^\W\d]))[ *]*)?(?P<name>{_NAME})?\s*"
)
_MOMENT = re.compile(rf"(?i:(?P<kind>var|v|cov|e))\s*\(\s*(?P<a>{_NAME})\s*(?:,\s*(?P<b>{_NAME})\s*)?\)")
_STATEMENT = re.compile(r"#[^\n]*|\\\\|(?P<text>(?:\([^()\n]*\)|\{[^{}\n]*\}|\\(?!\\)|[^;,#\\\n])+)")


@dataclass(frozen=True, slots=True)
class Translation:
    text: str
    notes: tuple[str, ...]  # on the variables that were taken as latent unasked
    centred: bool  # whether no intercept or mean was written


@dataclass
class _System:
    paths: dict[str, dict[str, Entry]] = field(default_factory=dict)  # by outcome and predictor
    errors: dict[str, str] = field(default_factory=dict)  # each error's variable
    moments: dict[tuple[str, ...], tuple[Entry, Span]] = field(default_factory=dict)  # one name has a mean
    intercepts: dict[str, Entry] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # definitions and constraints, as in lavaan


def _plain(text: str) -> str:
    """Spell Greek letters, TeX's subscripts and typeset signs as a keyboard would."""

    def spelled_out(letter: re.Match[str]) -> str:
        return " " + unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")

    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("−–×·∗&$\t\ufeff\u200b", "--***     "))
    text = re.sub(r"(?<!\w)[α-ω]", spelled_out, text)
    text = re.sub(r"\\(?:cdot|times)\b", "*", text)
    text = re.sub(r"\\(?:var(?=epsilon|phi))?", " ", text)
    text = re.sub(r"_\{([^}]*)\}", lambda subscript: "_" + re.sub(r"\W", "", subscript[1]), text)
    text = re.sub(rf"\b({_GREEK})([0-9_]*)(?=[A-Z])", r"\1\2 ", text)
    return re.sub(r"(?<=[A-Za-z])_(?=[0-9]+\b)", "", text).strip()


def _statements(text: str) -> Iterator[tuple[str, Span]]:
    for statement in _STATEMENT.finditer(text):
        if statement["text"] and (plain := _plain(statement["text"])):
            yield plain, Span(text, statement.start() + len(statement[0]) - len(statement[0].lstrip()), statement.end())


def are_equations(text: str) -> bool:
    """Whether a text has an equation that ends in an error, and none of lavaan's operators."""
    if "~" in text or "=" not in text or len(text) > MAX_CHARACTERS:
        return False
    ends = (re.fullmatch(rf"{_NAME}\s*=[^=]+\+\s*(\w+)", plain) for plain, _ in _statements(text))
    return any(end and _ERROR.fullmatch(end[1]) for end in ends)


def _entry(sign: str, text: str, span: Span) -> Entry:
    if re.fullmatch(_NUMBER, text):
        return float(sign + text)
    if sign == "-":
        raise span.error(f"'{text}' is subtracted. Write + {text}, as a free parameter can take either sign.")
    return text


def _read_equation(system: _System, outcome: str, right: str, span: Span) -> None:
    if outcome in system.paths:
        raise span.error(f"'{outcome}' has an equation already. Put all its terms in one.")
    paths, place = system.paths.setdefault(outcome, {}), 0
    while place < len(right):
        term = _TERM.match(right, place)
        if not term or not (term["weight"] or term["name"]) or (place and not term["sign"]):
            raise span.error(f"'{right[place:].strip()}' is no term. Write each as 'gamma1*X', with + between them.")
        place, sign, weight, name = term.end(), term["sign"], term["weight"], term["name"]
        if name and _ERROR.fullmatch(name):
            if weight or name in system.errors or outcome in system.errors.values():
                raise span.error(f"an equation has one error of its own, with no weight. Check '{name}'.")
            system.errors[name] = outcome
        elif not name or (not weight and _COEFFICIENT.fullmatch(name)):
            if outcome in system.intercepts:
                raise span.error("this equation has two intercepts. Give a coefficient its variable, as in beta*X.")
            system.intercepts[outcome] = _entry(sign, name or weight, span)
        else:
            weight, name = (name, weight) if _COEFFICIENT.fullmatch(name) else (weight, name)
            if name in paths or name == outcome or not re.fullmatch(_NAME, name) or _COEFFICIENT.fullmatch(name):
                raise span.error(f"'{term[0].strip(' +')}' needs a variable that is not in this equation yet.")
            paths[name] = _entry(sign, weight or "1", span)


def _read(text: str) -> _System:
    system = _System()
    for plain, span in _statements(text):
        left, equals, right = (part.strip() for part in plain.partition("="))
        moment, value = _MOMENT.fullmatch(left), re.fullmatch(rf"(-?)\s*({_NUMBER}|{_NAME})", right)
        if re.search(r":=|==|<|>", plain):
            system.lines.append(plain)
        elif moment and value:
            kind, a, b = moment["kind"].lower(), moment["a"], moment["b"]
            if bool(b) != (kind == "cov"):
                raise span.error("Cov takes two variables, and Var and E take one. Correct it.")
            system.moments[(a,) if kind == "e" else (a, b or a)] = _entry(value[1], value[2], span), span
        elif equals and right and re.fullmatch(_NAME, left):
            _read_equation(system, left, right, span)
        else:
            raise span.error("this is no equation. Write 'Y = alpha + gamma*X + epsilon', or 'Cov(e1, e2) = omega12'.")
    return system


def translate_equations(text: str, latent: str | Sequence[str] | None) -> Translation:
    """By default the latent variables are those that an equation with an `e` measures, as in Brunner's d = ΛF + e."""
    limits.refuse_over(MAX_CHARACTERS, len(text), "characters", "Shorten it.")
    system = _read(text.replace("\r\n", "\n").replace("\r", "\n"))
    if not system.paths:
        raise BayesSEMError("The text has no equation. Write one, such as 'Y = alpha + gamma*X + epsilon'.")
    names = list(dict.fromkeys(name for outcome, causes in system.paths.items() for name in (outcome, *causes)))
    limits.refuse_over(limits.MAX_VARIABLES, len(names), "variables", "Split it.")
    measures = [name for error, name in system.errors.items() if _MEASUREMENT_ERROR.fullmatch(error)]
    latents = [latent] if isinstance(latent, str) else latent
    if latents is None:
        latents = [name for name in names if any(name in system.paths[measure] for measure in measures)]
    for name in (name for name in latents if name not in names):
        raise BayesSEMError(f"latent= names '{name}', which is in no equation. The variables are {listing(names)}.")
    centred = not system.intercepts and all(len(key) == 2 for key in system.moments)
    block = Block(tuple(name for name in names if name not in latents), tuple(latents), ())
    rows = list(_parameters(system, names, latents, measures, centred))
    note = f"Taken as latent, since an equation with an error e measures each: {listing(map(quote, latents))}. "
    notes = (note + "Model.from_equations(latent=) says otherwise.",) if latent is None and latents else ()
    return Translation(text_of(Plan([block], rows, system.lines)), notes, centred)


def _parameters(
    system: _System, names: Sequence[str], latents: Sequence[str], measures: Sequence[str], centred: bool
) -> Iterator[Parameter]:
    exogenous = [name for name in names if name not in system.paths]
    moments: dict[frozenset[str] | str, Entry] = dict(system.intercepts.items())
    for key, (value, span) in system.moments.items():
        for name in key:
            is_error_moment = name in system.errors and (len(key) == 2 or value == 0)  # an error's mean is 0
            if name not in exogenous and not is_error_moment:
                raise span.error(f"only exogenous variables and errors have moments to state, and '{name}' has not.")
        if len(key) == 2 or key[0] in exogenous:
            moments[key[0] if len(key) == 1 else frozenset(system.errors.get(name, name) for name in key)] = value
    for outcome, predictors in system.paths.items():
        for name, weight in predictors.items():
            is_loading = name in latents and outcome in measures
            yield row(name, "=~", outcome, latents, weight) if is_loading else row(outcome, "~", name, latents, weight)
    for a, b in combinations_with_replacement(names, 2):
        is_free = {a, b} <= set(exogenous) or (a == b and a in system.errors.values())
        if (entry := moments.get(frozenset((a, b)), None if is_free else 0.0)) != 0 or a == b:
            yield row(a, "~~", b, latents, entry)
    for name in names:
        is_free = name not in latents if centred else name in exogenous
        yield row(name, "~1", "", latents, moments.get(name, None if is_free else 0.0))
