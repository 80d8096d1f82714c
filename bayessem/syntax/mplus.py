"""Recognizes Mplus's notation, and says what to type in its place. Its defaults differ, so it is never fitted."""

import re
from collections.abc import Sequence
from itertools import combinations, groupby, product
from typing import Any

from bayessem.errors import BayesSEMError
from bayessem.syntax.pasted import numbered_range

_LONGEST, _MOST_TERMS = 20_000, 5_000  # of a text, and of a statement, that gets a translation
_COMMAND = r"^[ \t]*(TITLE|DATA|VARIABLE|DEFINE|ANALYSIS|MODEL(?: [\w-]+)?|OUTPUT|SAVEDATA|PLOT|MONTECARLO)[ \t]*:"
_OPERATORS = {"BY": "=~", "ON": "~", "PON": "~", "WITH": "~~", "PWITH": "~~"}
_STATEMENT = r"(?:^|;)(?:[\w \t|-]*\w[ \t]+(?:BY|P?ON|[PX]?WITH|IND)\s|[\w \t|*.-]*@|[ \t]*\[|%\w+%)"
_ITEM = re.compile(r"([^\W\d]\w*(?:\$\d+)?)(?:-([^\W\d]\w*(?:\$\d+)?))?(?:([@*])(-?[\d.]+)?)?")
_LEVELS = {"%WITHIN%": "level: 1", "%BETWEEN%": "level: 2"}


def mplus_advice(text: str) -> BayesSEMError | None:
    bare = re.sub(r"(?s:!\*.*?\*!)|(?:!|(?<!\w)#).*", "", text[:_LONGEST])
    commands = re.split(_COMMAND, bare, flags=re.IGNORECASE | re.MULTILINE)
    # Among lavaan's lines, a lower-case "on" is more likely a comment that lacks its #.
    is_mixed = "~" in bare and (len(commands) == 1 or "=~" in bare)
    flags = re.MULTILINE | (re.NOFLAG if is_mixed else re.IGNORECASE)
    if not (re.search(_STATEMENT, bare, flags) or re.search(_COMMAND, bare, flags)):
        return None
    sections = [("MODEL", commands[0]), *zip(map(str.upper, commands[1::2]), commands[2::2], strict=True)]
    options = _options("".join(body for name, body in sections if name == "VARIABLE"))
    lines, clusters = [], options.get("cluster")
    for name, body in sections:
        for statement in re.split(r"[;\n]" if is_mixed or ";" not in body else r";|(?<=\w%)", body):
            level = re.fullmatch(r"\s*%BETWEEN +(\w+)%", statement, re.IGNORECASE)
            if level and isinstance(clusters, list):
                lines.append(f"level: {2 if level[1].lower() == clusters[0].lower() else 3}")
            elif statement.strip() and name.startswith(("MODEL", "DEFINE")):
                lines += _translated(name, statement.strip(), options.get("names", ()))
    shown = "".join(f"\n    {line}" for line in lines or ["f =~ x1 + x2 + x3  # for f BY x1-x3;"])
    if any(line.endswith("# growth") for line in lines):
        options["growth"] = True
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return BayesSEMError(
        f"This is Mplus's notation, and a model is written in lavaan's. Type this in its place:{shown}\n"
        + f"Pass {arguments}. " * bool(arguments)
        + f"That covers the first {_LONGEST:,} characters. " * (len(text) > _LONGEST)
        + 'Names are case-sensitive here, and some defaults differ: see "Coming from Mplus" in the manual.'
    )


def _options(variable: str) -> dict[str, Any]:
    settings = re.findall(r"\b([a-z]{3})\w*\s*(?:=|\b(?:are|is)\b)([^;]*)", variable, re.IGNORECASE)
    found = {key.lower(): value for key, value in settings}  # Mplus allows a setting's name to be shortened
    names = [name for name, _ in _items(found.get("nam", ""), ())]
    missing = re.findall(r"([^()]+)\(([^)]*)\)", found.get("mis", ""))
    codes = {name: _numbers(own) for listed, own in missing for name, _ in _items(listed, names)}
    options = {
        "names": names,
        "ordered": [name for name, _ in _items(found.get("cat", ""), names)],
        "na_values": next((own for name, own in codes.items() if name.upper() == "ALL"), codes),
        "cluster": clusters[::-1] if len(clusters := found.get("clu", "").split()) > 1 else "".join(clusters),
        "sampling_weights": found.get("wei", "").strip(),
        "group": found.get("gro", "").partition("(")[0].strip(),
    }
    return {name: value for name, value in options.items() if value}


def _numbers(text: str) -> list[float]:
    """In Mplus, 97-99 is three codes."""
    text = re.sub(r"(?<![-\d.])(\d+)-(\d+)", lambda ends: " ".join(numbered_range(*ends.groups())), text)
    return [float(code) if "." in code else int(code) for code in re.findall(r"-?\d*\.\d+|-?\d{1,20}", text)]


def _items(text: str, order: Sequence[str]) -> list[tuple[str, str]]:
    """Return each variable of a list with its modifier. A range runs through `order`, or else through its numbers."""
    items, folded = [], [name.lower() for name in order]
    for first, last, sign, number in _ITEM.findall(re.sub(r"\s*([-@])\s*", r"\1", text)):
        names: Sequence[str] = (numbered_range(first, last) or [first, "...", last]) if last else [first]
        if {first.lower(), last.lower()} <= set(folded):
            names = order[folded.index(first.lower()) : folded.index(last.lower()) + 1]
        modifier = {"@": f"{number or 1}*", "*": "NA*" + f"start({number})*" * bool(number), "": ""}[sign]
        items += [(name, modifier) for name in names]
    return items


def _translated(command: str, statement: str, order: Sequence[str]) -> list[str]:
    words = " ".join(statement.split())
    unknown = [f"# no translation: {command + ': ' if command != 'MODEL' else ''}{words}"]
    if effect := re.fullmatch(r"(\w+) IND (?:\w+ )*(\w+)", words, re.IGNORECASE):
        return [f"# after the fit: fit.effects('{effect[2]}', '{effect[1]}')"]
    if command == "MODEL CONSTRAINT" and not re.match(r"(?i)(DO|LOOP|PLOT) ?\(", words):
        return [] if re.match(r"(?i)NEW ?\(", words) else [re.sub("=", "==" if words[0].isdigit() else ":=", words)]
    if command == "MODEL" and (slope := re.fullmatch(r"(\w+) ?\| ?(\w+) (ON|BY) (\w+)", words, re.IGNORECASE)):
        return [f'{slope[2]} {_OPERATORS[slope[3].upper()]} rv("{slope[1]}")*{slope[4]}']
    if command != "MODEL" or re.search(r"(?i)\b(XWITH|AT)\b|[{&#]|\(\*|\|.*\bON\b|^%(?!WITHIN|BETWEEN)", words):
        return unknown
    if "~" in words or ":=" in words or words.upper() in _LEVELS:
        return [_LEVELS.get(words.upper(), words)]
    if "|" in words:
        factors, times = (_items(side, order) for side in words.split("|", 1))
        if not all(re.fullmatch(r"-?\d*\.?\d+\*", time) for _, time in times):
            return unknown
        return [
            f"{factor} =~ {' + '.join(f'{float(time[:-1]) ** power:g}*{name}' for name, time in times)}  # growth"
            for power, (factor, _) in enumerate(factors[:4])
        ]
    terms = _terms(statement, order)
    if not terms:
        return unknown
    return [f"{left} {' + '.join(term for _, term in own)}" for left, own in groupby(terms, lambda term: term[0])]


def _terms(statement: str, order: Sequence[str]) -> list[tuple[str, str]]:
    """Return the left side with its operator, and the term, of each parameter. A label covers the line that it ends."""
    *head, right = re.split(rf"\b({'|'.join(_OPERATORS)})\b", statement, maxsplit=1, flags=re.IGNORECASE)
    word, lefts = (head[1].upper(), [name for name, _ in _items(head[0], order)]) if head else ("", [])
    terms: list[tuple[str, str]] = []
    for line in re.sub(r"(?<!\s)\s++\(", " (", right).splitlines() if "(" in right else [right]:
        listed, _, label = line.partition("(")
        items = _items(listed, order)
        if len(terms) + max(len(lefts), 1) * len(items) > _MOST_TERMS:
            return []
        pairs = list(zip(lefts, items, strict=False) if word.startswith("P") else product(lefts, items))
        if word == "WITH" and lefts == [name for name, _ in items]:
            pairs = [(one[0], other) for one, other in combinations(items, 2)]
        pairs = pairs if word else [(item[0], item) for item in items]
        parts = [(numbered_range(*w.split("-", 1)) if "-" in w else [w]) for w in re.findall(r"[\w-]+", label)]
        labels = [f"{'equal' * name.isdigit()}{name}*" for part in parts for name in part] or [""]
        if len(labels) not in (1, len(pairs)):
            return []
        for (left, (name, modifier)), tag in zip(pairs, labels * len(pairs), strict=False):
            is_marker = word == "BY" and not terms
            tag = "" if modifier[:1] not in ("", "N") or (is_marker and not modifier) else tag  # fixed: no label
            prefix = (modifier if is_marker else modifier.removeprefix("NA*")) + tag
            if word or not statement.startswith("["):
                terms += [(f"{left} {_OPERATORS.get(word, '~~')}", prefix + name)] * (not word or left != name)
            else:
                item, _, step = name.partition("$")
                terms.append((f"{item} |", f"{prefix}t{step}") if step else (f"{name} ~", f"{modifier + tag}1"))
    return terms
