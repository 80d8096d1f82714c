"""Which results apply to which models. The errors, the report's omissions and the manual's list all come from here."""

from bayessem.common.errors import BayesSEMError
from bayessem.spec.applicability.rules import RESULTS, RULES, Rule
from bayessem.spec.applicability.traits import Request, Trait

__all__ = ["Request", "obstacle", "refusal", "require"]


def _first_obstacle(result: str, request: Request) -> tuple[Rule, Trait] | None:
    if result not in RESULTS:
        raise KeyError(f"No rule names {result}.")
    for rule in RULES:
        for trait in rule.traits:
            if result in rule.results and trait.holds(request):
                return rule, trait
    return None


def obstacle(result: str, request: Request) -> str | None:
    """Return the name of the feature that rules a result out, if any does."""
    match _first_obstacle(result, request):
        case _, trait:
            return trait.title.replace("`", "")
    return None


def refusal(result: str, request: Request) -> str | None:
    """Return why a result does not apply and what to do instead, or None if it applies."""
    match _first_obstacle(result, request):
        case rule, trait:
            verb = "needs" if trait.is_lack else "is not supported with"
            return f"{result} {verb} {trait.title}. {rule.reason} {rule.instead}".replace("`", "")
    return None


def require(result: str, request: Request) -> None:
    """Refuse a result that does not apply."""
    if message := refusal(result, request):
        raise BayesSEMError(message)
