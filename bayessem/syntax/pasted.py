"""Texts as people paste or type them: inside R's quotes, in semopy's notation, or with R's habits."""

import re
from collections.abc import Collection, Iterator, Sequence

from bayessem.common.errors import BayesSEMError
from bayessem.syntax.scanner import Span, quote
from bayessem.syntax.statements import Relation

_ASIDE = r"(?:\s|;|\ufeff|#[^\n]*+|(?:library|require)\([\w'\"]+\))*+"
_OPENING = re.compile(rf"{_ASIDE}(?P<prompt>> *)?(?:[\w.]+\s*(?:<-|=)\s*)?r?(?P<quote>'''|\"\"\"|'|\")")
_SEMOPY = {
    r"DEFINE\(ordinal\)(.+)|(.+) is ordinal\b": "Remove it, and pass the option ordered={names}.",
    r"DEFINE\(latent\)(.+)|(.+) is latent\b": "Remove it, and write '{first} =~ x1 + x2' with the factor's indicators.",
    r"START\((?P<a>[^)\n]*)\)(.+)": "Remove it, and write start({a})*{first}*x in the term that has this label.",
    r"BOUND\((?P<a>[^,\n]*), *(?P<b>[^)\n]*)\)(.+)": "Write '{first} > {a}; {first} < {b}', and so for each label.",
    r"CONSTRAINT\((?P<a>.*)\)()": "Write it as a line of its own: '{a}'.",
    r"([\w. ]+,[\w., ]+)(?==?~)": "Join the names with '+': '{sum}'.",
}


def unquoted(text: str) -> str:
    """Return the text inside `name <- '...'`, with its lines at their numbers. Any other text comes back as it is."""
    opening = _OPENING.match(text)
    if not opening:
        return text
    mark = opening["quote"]
    body = re.compile(rf"((?:\\.|(?!{mark}).)*+){mark}{_ASIDE}", re.DOTALL).match(text, opening.end())
    if not body:
        raise Span(text, *opening.span("quote")).error(f"this {mark} is never closed. Close it, or remove it.")
    if body.end() < len(text):
        raise Span(text, body.end(), len(text)).error(
            f"this follows the {mark} that ends the model's text. Remove it. If it is R code that fits the model, "
            "pass its options as arguments, such as std_lv=True."
        )
    inside = re.sub(r"\\(['\"nt])", lambda escape: {"n": "\n", "t": " "}.get(escape[1], escape[1]), body[1])
    return "\n" * opening[0].count("\n") + (re.sub(r"\n\+", "\n", inside) if opening["prompt"] else inside)


def other_notation(line: Span) -> BayesSEMError | None:
    """Return what to type for a line of semopy or of R, if this is one."""
    for pattern, advice in _SEMOPY.items():
        if match := re.match(pattern, re.split("[#!]", line.text[:1000])[0].strip()):
            names = match[match.lastindex or 0].replace(",", " ").split() or [""]
            parts = {key: re.sub(r"(?<![<>=])=(?!=)", "==", part) for key, part in match.groupdict().items()}
            advice = advice.format(names=names, first=names[0], sum=" + ".join(names), **parts)
            return line.error(f"this is semopy's notation. {advice}")
    if re.match(r"\s*[\w.$]+\s*<-\s*([\w.:]+\(|['\"])", line.text):
        return line.error("this is R code. Give only the model's text, which R has between quotes.")
    return None


def numbered_range(first: str, last: str) -> list[str]:
    """Return q1, q2, q3 for q1 and q3 (or 3), or nothing if the names do not count upwards."""
    if not (ends := re.fullmatch(r"(\S*?)(\d{1,3})(\D*) (?:\1)?(\d{1,3})\3", f"{first[:200]} {last[:200]}")):
        return []
    stem, low, tail, high = ends.groups()
    return [f"{stem}{number:0{len(low)}}{tail}" for number in range(int(low), int(high) + 1)]


def range_advice(first: str, last: str) -> str:
    names = list(map(quote, numbered_range(first, last))) or [quote(first), "...", quote(last)]
    return f"There are no ranges, so name each variable: {' + '.join(names)}."


def refuse_ranges(relations: Sequence[Relation]) -> None:
    """`q1:q4` is a product. Refuse it where the rest of the text shows that a range was more likely meant."""
    plain = {variable.name for r in relations for variable in (r.lhs, r.rhs)}
    loadings = [(r.lhs.name, r.rhs.name) for r in relations if r.op == "=~"]
    for relation, variable in ((r, v) for r in relations for v in (r.lhs, r.rhs) if len(v.factors) == 2):
        first, last = (part.name for part in variable.factors)
        length = len(numbered_range(first, last)) if last != first and not last.isdigit() else 0
        if relation.op == "=~":  # a product indicator joins the indicators of two factors, and does not stand alone
            one, other = ({factor for factor, name in loadings if name == part} for part in (first, last))
            is_alone = all(name == variable.name for factor, name in loadings if factor == relation.lhs.name)
            is_range = first != last and (is_alone or (length > 1 and not (one and other and one != other)))
        else:
            is_range = length > 2 and not plain & {first, last}
        if is_range:
            raise variable.span.error(
                f"'{variable.span.text}' would be the product of two columns. {range_advice(first, last)} "
                "If you do mean the product, add it to the data as a column."
            )


def labelled(relations: Sequence[Relation]) -> dict[str, Relation]:
    """Return the labels that are written bare, as in `a*x`, each with a relation that has it."""
    bare = {}
    for relation in relations:
        for modifier in relation.modifiers:
            label = modifier.span.text.strip("`")
            if modifier.setting == "label" and relation.rhs.name and label == modifier.values[0]:
                bare[label] = relation
    return bare


def notes_on_labels(relations: Sequence[Relation], columns: Collection[str]) -> Iterator[str]:
    """In R's formulas `x*z` is an interaction, and here x is only a label."""
    for label, relation in labelled(relations).items():
        if label in columns:
            one, other = quote(label), relation.rhs.span.text
            meant = f"{one} + {other} + {one}:{other}" if relation.op == "~" else f"{one} + {other}"
            yield f"In {one}*{other}, {one} is a label, and not the data's column. If you meant that, write {meant}."
