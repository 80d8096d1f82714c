"""Mplus's lists of names, such as `y1-y4@0 x*`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bayessem.syntax.pasted import numbered_range

MOST_TERMS = 5_000  # of a list or a statement that gets a translation
NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NAME = r"[^\W\d]\w*(?:[$&]\d+|\^\d*)?"  # perhaps with a threshold, a lag, or a residual's lag
_MENTION = re.compile(rf"({_NAME})(?:-({_NAME}))?(?:@({NUMBER})|(\*)({NUMBER})?)?")


class NotUnderstoodError(Exception):
    """A setting or a statement has no translation, so the advice names it."""


@dataclass(frozen=True, slots=True)
class Mention:
    """A name, with what follows it: `@` and a fixed value, or `*` and perhaps a starting value."""

    name: str
    fixed: str = ""
    is_starred: bool = False
    start: str = ""


def mentions_in(text: str, order: Sequence[str]) -> list[Mention]:
    text = re.sub(r" ?([-@]) ?", r"\1", " ".join(text.replace(",", " ").split()))
    if _MENTION.sub("", text).strip():
        raise NotUnderstoodError
    mentions: list[Mention] = []
    for first, last, fixed, star, start in _MENTION.findall(text):
        mentions += [
            Mention(name, fixed, bool(star), start) for name in (_range(first, last, order) if last else [first])
        ]
        if len(mentions) > MOST_TERMS:
            raise NotUnderstoodError
    return mentions


def names_in(text: str, order: Sequence[str] = ()) -> list[str]:
    mentions = mentions_in(text, order)
    if any(mention != Mention(mention.name) for mention in mentions):
        raise NotUnderstoodError
    return [mention.name for mention in mentions]


def _range(first: str, last: str, order: Sequence[str]) -> list[str]:
    """A range runs through the variables in their order, or else through its numbers."""
    (start, _, threshold), (end, _, last_threshold) = first.partition("$"), last.partition("$")
    if threshold and threshold == last_threshold:
        return [f"{name}${threshold}" for name in _range(start, end, order)]
    folded = [name.lower() for name in order]
    if first.lower() in folded and last.lower() in folded:
        names = list(order[folded.index(first.lower()) : folded.index(last.lower()) + 1])
    else:
        names = numbered_range(first, last)
    if not names:
        raise NotUnderstoodError
    return names
