"""One study, fitted and held to every property."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field

import bayessem as bs

from .changes import some_change
from .features import stream, study_of
from .methods import failures_of_methods, located, public_methods
from .properties import beside_the_maximum, departures_from_the_maximum, differences


@dataclass
class Trial:
    """`outcome` is passed, failed, refused (by name) or unconverged (and saying so)."""

    seed: int
    features: list[str]
    outcome: str = "passed"
    determined: int = 0
    parameters: int = 0
    change: str = ""  # that was compared
    faults: list[str] = field(default_factory=list)
    refusal: str = ""


def trial_of(seed: int, features: Collection[str], share_of_methods: float = 1.0) -> Trial:
    trial = Trial(seed, list(features))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.BayesSEMWarning)
        warnings.filterwarnings("error", category=RuntimeWarning, module="bayessem")
        try:
            examine(trial, share_of_methods)
        except Exception as error:
            trial.faults.append(f"raises {located(error)}")
    if trial.faults:
        trial.outcome = "failed"
    return trial


def examine(trial: Trial, share_of_methods: float) -> None:
    seed = trial.seed
    study = study_of(seed, trial.features)
    try:
        fit = study.model().fit(seed=seed, cores=1)
    except bs.BayesSEMError as refusal:
        trial.outcome, trial.refusal = "refused", str(refusal)
        return

    methods = [name for name in public_methods() if stream(seed, name).random() < share_of_methods]
    trial.faults += failures_of_methods(fit, methods, stream(seed, "arguments"))
    if not fit.converged:
        trial.outcome = "unconverged"
        return

    comparison = beside_the_maximum(fit, stream(seed, "probes"))
    trial.determined, trial.parameters = int(comparison["determined"].sum()), len(comparison)
    trial.faults += departures_from_the_maximum(comparison)

    name, change = some_change(study, stream(seed, "change"))
    other = change.study.model().fit(seed=seed + 1, cores=1)
    if other.converged:
        trial.change = name
        trial.faults += [f"{name}: {fault}" for fault in differences(fit, other, change, comparison["determined"])]
    else:
        trial.outcome = "unconverged"
