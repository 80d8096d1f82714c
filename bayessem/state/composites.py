"""Which indicator sets a composite's unit. The first one does, unless the data give it almost no weight."""

from dataclasses import replace

from bayessem.spec.first_indicators import has_stated_unit, is_weak, standardized_weights, strongest, with_first
from bayessem.state.record import ModelRecord
from bayessem.syntax.lavaan import read_statements


def with_strong_first_indicators(record: ModelRecord) -> ModelRecord:
    """Return the model in which no composite with causes or covariances rests on a weak first indicator."""
    sample = record.sample
    if sample is None:
        return record
    statements, notes = record.statements, []
    for composite, weights in standardized_weights(record.spec).items():
        first, best = next(iter(weights)), strongest(weights)
        if best == first:
            continue
        reordered = read_statements(with_first(statements, composite, best))
        refitted = standardized_weights(ModelRecord.of(reordered, record.options, {}, sample).spec)[composite]
        if not is_weak(first, refitted, min(sample.sizes)):
            continue
        problem = f"'{first}' adds too little to the composite {composite} to set its unit"
        if has_stated_unit(statements, composite, record.priors):
            notes.append(f"{problem}. Its weight cannot reach 0, which may distort the others. Put '{best}' first.")
        else:
            statements = reordered
            notes.append(f"{problem}, so '{best}' does.")
    if not notes:
        return record
    rebuilt = ModelRecord.of(statements, record.options, record.priors, sample)
    return replace(rebuilt, notes=(*rebuilt.notes, *notes))
