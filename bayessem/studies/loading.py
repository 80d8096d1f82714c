"""Opens what bayessem stored."""

import os
from typing import Any

from bayessem.api.fit import Fit
from bayessem.api.model import Model, fit_from, model_from
from bayessem.data.files import reading
from bayessem.saving import read_fit
from bayessem.studies.calibration import Calibration
from bayessem.studies.journal import read_journal
from bayessem.studies.runner import outcome_of
from bayessem.studies.study import saved_study


def load(path: str | os.PathLike[str]) -> Any:
    """Return the `Fit` that `Fit.save` wrote, or the `Study` or `Calibration` in the file that was given as `path=`.

    A fit keeps the priors that it was made under. No code in the file is run.

    Examples
    --------
    >>> import bayessem as bs, pathlib, tempfile
    >>> fit = bs.fit("x1 ~ x2", bs.datasets.holzinger(), seed=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(path := pathlib.Path(folder, "fit.nc"))
    ...     bs.load(path).summary().equals(fit.summary())
    True
    """
    with reading(path, "a saved study") as file:
        if (journal := read_journal(file)) is not None:
            outcome = outcome_of(journal)
            is_calibration = any("ranks" in record for record in outcome.records.values())
            return Calibration(outcome) if is_calibration else saved_study(outcome, journal.about)
    return load_fit(path)


def load_fit(path: str | os.PathLike[str]) -> Fit[Model]:
    record, analysis, groups = read_fit(path)
    fit = fit_from(model_from(record), analysis)
    fit.idata.update(groups)
    return fit
