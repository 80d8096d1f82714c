"""Write docs/results.md from the table of which results apply to which models."""

from pathlib import Path

from bayessem.spec.applicability.rules import RULES, Rule

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
TEMPLATE = """\
# Which results apply

Every method of `Model` and `Fit` applies to every model, but for those on this page. Asking for one that does not apply
raises an error with the reason below, and the report leaves it out. Features that cannot share a model are
[listed with the designs](designs.md#what-is-refused). A method may still refuse an argument, such as a parameter with a
default prior in `bayes_factor()`, or [latent scores that PyMC cannot sample](pymc.md).

## Results for one kind of model

| Result | Needs | What to do |
|---|---|---|
{needs}

## Results that a feature rules out

| Result | Does not apply with | Why | Instead |
|---|---|---|---|
{exclusions}
"""


def line(rule: Rule, *explanations: str) -> str:
    results = ", ".join(f"`{result}`" for result in rule.results)
    features = "; ".join(trait.title for trait in rule.traits)
    return f"| {' | '.join([results, features[0].upper() + features[1:], *explanations])} |"


def page() -> str:
    needs = [line(rule, rule.instead) for rule in RULES if rule.traits[0].is_lack]
    exclusions = [line(rule, rule.reason, rule.instead) for rule in RULES if not rule.traits[0].is_lack]
    return TEMPLATE.format(needs="\n".join(needs), exclusions="\n".join(exclusions))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
