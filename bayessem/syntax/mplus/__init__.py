"""Recognizes Mplus's notation, and says what to type in its place. Its defaults differ, so it is never fitted.

Whatever is neither translated nor known to be harmless is named in the advice.
"""

import re

from bayessem.common.errors import BayesSEMError
from bayessem.syntax.mplus.defaults import added_lines, other_defaults
from bayessem.syntax.mplus.settings import SETTING_COMMANDS, Settings
from bayessem.syntax.mplus.statements import Translation

_LONGEST = 20_000  # of a text that gets a translation
_COMMAND = (
    r"(?:^|(?<=;))[ \t]*"
    r"(TITLE|VARIABLE|DEFINE|ANALYSIS|(?:DATA|MODEL)(?:[ \t]+[\w.#-]+)?|OUTPUT|SAVEDATA|PLOT|MONTECARLO)[ \t]*:"
)
_ONLY_OUTPUT = ("TITLE", "OUTPUT", "SAVEDATA", "PLOT")
_STATEMENT = r"(?:^|;)(?:[\w \t|-]*\w[ \t]+(?:BY|P?ON|[PX]?WITH|IND)\s|[\w \t|*.-]*@|[ \t]*\[|%\w+%)"


def mplus_advice(text: str) -> BayesSEMError | None:
    bare = re.sub(r"(?s:!\*.*?\*!)|(?:!|(?<!\w)#).*", "", text[:_LONGEST])
    first, *rest = re.split(_COMMAND, bare, flags=re.IGNORECASE | re.MULTILINE)
    # Among lavaan's lines, a lower-case "on" is more likely a comment that lacks its #.
    is_mixed = "~" in bare and (not rest or "=~" in bare)
    flags = re.MULTILINE | (re.NOFLAG if is_mixed else re.IGNORECASE)
    if not (re.search(_STATEMENT, bare, flags) or re.search(_COMMAND, bare, flags)):
        return None
    names = (" ".join(name.upper().split()) for name in rest[::2])
    commands = [("MODEL", first), *zip(names, rest[1::2], strict=True)]
    commands = [(name, body) for name, body in commands if name not in _ONLY_OUTPUT]
    commands = commands if is_mixed else _spelled_alike(commands)
    settings = Settings(commands)
    model = Translation(settings, is_mixed)
    for name, body in commands:
        if name not in SETTING_COMMANDS:
            model.read(name, body)

    lines = [*model.lines(), *(() if model.has_levels else added_lines(model, settings))]
    message = ["This is Mplus's notation, and a model is written in lavaan's. Type this in its place:"]
    message += [f"    {line}" for line in lines or ["f =~ x1 + x2 + x3  # for f BY x1-x3;"]]
    if options := settings.options | model.options():
        message.append(f"Pass {', '.join(f'{name}={value!r}' for name, value in options.items())}.")
    omissions = [*settings.left_out, *model.left_out(), *other_defaults(model, settings)]
    if len(text) > _LONGEST:
        omissions.append(f"All that follows the first {_LONGEST:,} characters.")
    if omissions:
        message += ["That is not yet the same analysis. It leaves out:", *(f"- {omission}" for omission in omissions)]
    message.append('Names are case-sensitive here, and some defaults differ: see "Coming from Mplus" in the manual.')
    return BayesSEMError("\n".join(message))


def _spelled_alike(commands: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Mplus ignores case, so give each name and label the spelling that it first has in VARIABLE or the model."""
    named = [(name, body) for name, body in commands if name not in ("DATA", "ANALYSIS")]
    spellings: dict[str, str] = {}
    for _, body in sorted(named, key=lambda command: command[0] != "VARIABLE"):
        for word in re.findall(r"\w+", body):
            spellings.setdefault(word.lower(), word)
    return [(name, re.sub(r"\w+", lambda w: spellings.get(w[0].lower(), w[0]), body)) for name, body in commands]
