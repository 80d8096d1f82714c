"""One study, fitted and held to every property."""

import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import bayessem as bs

from .changes import some_change
from .features import stream, study_of
from .methods import failures_of_methods, located, public_methods
from .properties import beside_the_maximum, departures_from_the_maximum, differences


@dataclass
class Trial:
    seed: int
    features: list[str]
    stage: str = "fit"  # that is under way: fit, maximum, change, methods, and at last done
    converged: bool = True  # all of its fits
    refusal: str = ""
    faults: list[str] = field(default_factory=list)
    determined: int = 0
    parameters: int = 0
    change: str = ""

    @property
    def outcome(self) -> str:
        if self.faults:
            return "failed"
        if self.refusal:
            return "refused"
        if not self.converged:
            return "unconverged"
        return "passed" if self.stage == "done" else "long"


def trial_of(
    seed: int, features: Collection[str], share_of_methods: float = 1.0, tell: Callable[[Trial], None] = lambda _: None
) -> Trial:
    """`tell` gets the trial as each stage begins, so that what it has found outlives a limit on time."""
    trial = Trial(seed, list(features))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.BayesSEMWarning)
        warnings.filterwarnings("error", category=RuntimeWarning, module="bayessem")
        try:
            for stage in stages(trial, share_of_methods):
                trial.stage = stage
                tell(trial)
        except Exception as error:
            trial.faults.append(f"the {trial.stage} raises {located(error)}")
    trial.stage = "done"
    return trial


def stages(trial: Trial, share_of_methods: float) -> Iterator[str]:
    """Examine the study, and yield the name of each stage as it begins."""
    seed = trial.seed
    yield "fit"
    study = study_of(seed, trial.features)
    try:
        fit = study.model().fit(seed=seed, cores=1)
    except bs.BayesSEMError as refusal:
        trial.refusal = str(refusal)
        return
    trial.converged = fit.converged

    if fit.converged:
        yield "maximum"
        comparison = beside_the_maximum(fit, stream(seed, "probes"))
        trial.determined, trial.parameters = int(comparison["determined"].sum()), len(comparison)
        trial.faults += departures_from_the_maximum(comparison)

        trial.change, change = some_change(study, stream(seed, "change"))
        yield "change"
        other = change.study.model().fit(seed=seed + 1, cores=1)
        trial.converged = other.converged
        if other.converged:
            found = differences(fit, other, change, comparison["determined"])
            trial.faults += [f"{trial.change}: {fault}" for fault in found]

    yield "methods"
    methods = [name for name in public_methods() if stream(seed, name).random() < share_of_methods]
    trial.faults += failures_of_methods(fit, methods, stream(seed, "arguments"))
