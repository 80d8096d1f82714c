"""Rows that each stand for a number of cases, as in a table of response patterns."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, counted
from bayessem.data.columns import column_of, numbers_in, refuse_first
from bayessem.data.frames import notes_on_losses, sample_from_frame
from bayessem.data.sample import Sample
from bayessem.spec.description.options import Options
from bayessem.syntax.statements import Statements

MAX_CASES = 10_000_000


def sample_from_counts(frame: pd.DataFrame, statements: Statements, options: Options, most_values: int) -> Sample:
    """Return the sample of the rows written out. Each case keeps its row's place, so results go by the table's rows."""
    column = column_of(frame, str(options.frequency_weights), "frequency_weights")
    advice = "Give each row its number of cases, or 0 to leave it out. A survey's weights are sampling_weights=."
    counts = numbers_in(column, advice)
    refuse_first(column, ~(counts >= 0) | (counts % 1 != 0), "which is not a count", advice)
    most = min(MAX_CASES, most_values // frame.shape[1])
    if not 0 < counts.sum() <= most:
        raise BayesSEMError(
            f"Column '{column.name}' counts {counts.sum():,.0f} cases, and this model takes from 1 to {most:,}. "
            "Check the column. A survey's weights are sampling_weights=."
        )
    rows = np.repeat(np.arange(len(frame)), counts.astype(np.intp))
    sample = sample_from_frame(frame.iloc[rows], statements, options)
    groups = tuple(replace(cases, positions=rows[cases.positions]) for cases in sample.cases)
    note = f"By '{column.name}', {counted(len(frame), 'row')} stand for {counted(len(rows), 'case')}."
    left_out = notes_on_losses(Counter(), Counter({"a count of 0": int((counts == 0).sum())}))
    return replace(sample, groups=groups, index=frame.index, notes=(note, *left_out, *sample.notes))
