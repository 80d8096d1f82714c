"""A fit to one NetCDF file, and back. docs/saving.md describes the format."""

import io
import json
import os
from dataclasses import asdict, replace
from functools import reduce
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import xarray as xr

from bayessem.common.errors import BayesSEMError
from bayessem.data.files import reading
from bayessem.data.records import Arrays, sample_from, sample_record
from bayessem.data.sample import Sample
from bayessem.data.writing import write_bytes
from bayessem.posterior.datatree import draws_by_name, read_tree, tree_of
from bayessem.posterior.draws import Posterior, Sampling
from bayessem.saving.migrations import options_from_version_2, text_from_version_2
from bayessem.spec.building.build import build_table
from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.options import Options
from bayessem.spec.description.units import Scales
from bayessem.spec.records import (
    Record,
    fields_from,
    has_saved_leads,
    prior_from,
    priors_record,
    scales_from,
    with_saved_priors,
)
from bayessem.state.analysis import Analysis
from bayessem.state.record import ModelRecord
from bayessem.syntax.lavaan import read_statements

if TYPE_CHECKING:
    from bayessem.symbolic.surrogates import Lineage

FORMAT_VERSION = 3
_OWN_GROUP = "bayessem"


def save(analysis: Analysis, idata: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write the draws, the model, its priors and the data that it uses. A failed save leaves an old file whole."""
    record, arrays = _record_of(analysis)
    groups = {**idata.to_dict(), **tree_of(analysis.posterior).to_dict()}
    groups = {name: _storable(group) for name, group in groups.items()}
    groups["/"].attrs = {"bayessem_format": FORMAT_VERSION, "bayessem_version": version("bayessem")}
    text = np.frombuffer(json.dumps(record, default=_plain).encode(), np.uint8)
    groups[f"/{_OWN_GROUP}"] = xr.Dataset(
        {name: ([f"{name}_{k}" for k in "ij"[: a.ndim]], a) for name, a in {"model": text, **arrays}.items()}
    )
    checksums = {
        name: {key: {"fletcher32": True} for key, v in group.variables.items() if v.size > 1 and v.dtype.kind in "biuf"}
        for name, group in groups.items()
    }
    content = io.BytesIO()  # HDF5 crashes the interpreter if its own write runs out of room
    try:
        xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf", encoding=checksums)
    except (TypeError, ValueError) as error:
        raise BayesSEMError(f"NetCDF cannot hold what was added to fit.idata: {error}. Remove it.") from None
    write_bytes(path, content.getvalue())


def _record_of(analysis: Analysis) -> tuple[Record, Arrays]:
    model, posterior, spec, lineage = analysis.model, analysis.posterior, analysis.model.spec, analysis.model.lineage
    data, arrays = sample_record(model.data("Saving"))
    return {
        "syntax": model.statements.text,
        "options": asdict(model.options),
        "given_priors": {key: p if isinstance(p, str) else asdict(p) for key, p in model.priors.items()},
        "priors": priors_record(spec),
        "scales": asdict(spec.scales),
        "data": data,
        "notes": model.notes,
        "centred": model.centred,
        "original": None if lineage is None else _origin_record(lineage),
        "seed": analysis.given_seed,
        "extended": analysis.model.is_extended,
        "modes": posterior.modes,
        "sampler": posterior.sampler and asdict(posterior.sampler),
    }, arrays


def _origin_record(lineage: "Lineage") -> Record:
    return {"syntax": lineage.original.text, "options": asdict(lineage.options), "steps": lineage.steps}


def _plain(value: Any) -> Any:
    """Stand in for what JSON lacks. A category such as an interval becomes its text, by which rows still match it."""
    if isinstance(value, np.ndarray | np.floating | np.bool_):
        return value.tolist()
    return int(value) if isinstance(value, Integral) else str(value)


def _storable(group: xr.Dataset) -> xr.Dataset:
    """Row labels that are neither numbers nor plain dates become text."""
    odd = [name for name, labels in group.coords.items() if labels.dtype.kind == "O" or hasattr(labels.dtype, "tz")]
    return group.drop_encoding().assign_coords({name: group[name].astype(object).astype(str) for name in odd})


def read_fit(path: str | os.PathLike[str]) -> tuple[ModelRecord, Analysis, dict[str, Any]]:
    """Return the model as written, its fit, and the groups that were added to `idata`."""
    with reading(path, "a saved fit") as file:
        format_version = _checked_format(file)
        tree = xr.load_datatree(file, engine="h5netcdf")
        arrays = {str(name): array.to_numpy() for name, array in tree[_OWN_GROUP].data_vars.items()}
        record = json.loads(arrays.pop("model").tobytes())
        sample = sample_from(record["data"], arrays, scales_from(record["scales"]))
        if format_version < 3:
            record |= _from_version_2(record, sample, tree)
        model = _model_from(record, sample)
        sampler = Sampling(**record["sampler"]) if record.get("sampler") else None
        others = {str(name): array for name, array in tree["posterior"].data_vars.items() if "added" in array.attrs}
        posterior = Posterior(model.spec, *read_tree(model.table, tree), record["modes"], sampler, others)
        if model.data("A fit").is_survey:
            posterior = replace(posterior, unadjusted=read_tree(model.table, tree, unadjusted=True)[0])
    groups = {
        name: tree[name].copy() for name in tree.children if name not in (_OWN_GROUP, "posterior", "sample_stats")
    }
    fitted = replace(model, is_extended=bool(record.get("extended")))
    return model, Analysis(fitted, posterior, record["seed"]), groups


def _checked_format(path: Path) -> int:
    with h5py.File(path) as file:
        attributes = {name: np.asarray(value).item() for name, value in file.attrs.items() if "bayessem" in name}
    if "bayessem_format" not in attributes:
        raise BayesSEMError(
            f"'{path}' was not written by fit.save(). If it holds draws of to_pymc(), open it with ArviZ and "
            "give them to Model.attach()."
        )
    if attributes["bayessem_format"] > FORMAT_VERSION:
        raise BayesSEMError(
            f"'{path}' has format version {attributes['bayessem_format']}, from bayessem "
            f"{attributes.get('bayessem_version')}, and this release reads up to {FORMAT_VERSION}. Upgrade bayessem."
        )
    return attributes["bayessem_format"]


def _from_version_2(record: Record, sample: Sample, tree: xr.DataTree) -> Record:
    """Return the text and the options that mean today what the saved ones meant."""
    statements = read_statements(record["syntax"])
    options = options_from_version_2(Options(**fields_from(record["options"])), statements)
    draft = ModelRecord.of(statements, options, {}, sample, Scales()).draft
    return {"syntax": text_from_version_2(draft, draws_by_name(tree)).text, "options": asdict(options)}


def _compiled(record: Record, priors: dict[str, str | Prior], sample: Sample) -> ModelRecord:
    return ModelRecord.of(read_statements(record["syntax"]), Options(**fields_from(record["options"])), priors, sample)


def _model_from(record: Record, sample: Sample) -> ModelRecord:
    saved = record["priors"]
    given = {key: p if isinstance(p, str) else prior_from(p) for key, p in record["given_priors"].items()}
    model = _compiled(record, given, sample)
    table, lineage = model.table, None
    if original := record.get("original"):
        lineage = reduce(ModelRecord.surrogate, original["steps"], _compiled(original, {}, sample)).lineage
    if not has_saved_leads(table, saved):
        table = build_table(model.statements, model.options, model.design, saved["assigned"].keys())
        table = replace(table, membership=model.table.membership)
    spec = with_saved_priors(model.spec, table, saved)
    likelihood = replace(model.likelihood, table=spec.table)
    stated = {"notes": tuple(record["notes"]), "centred": record["centred"]}
    return replace(model, spec=spec, likelihood=likelihood, lineage=lineage, **stated)
