"""Saving and loading a model's state. docs/model-files.md describes the format."""

import json
import os
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jmvn.conjugate.mean_prior import MeanPrior
from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.conjugate.summary import Summary
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.foundations.pytree import construct_unchecked
from jmvn.io.atomic_write import write_atomically
from jmvn.io.column_names import quote_text
from jmvn.regression.posterior import Particles
from jmvn.table.fitted_state import FittedState, SamplerRun
from jmvn.table.fitting.estimation import check_posterior
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.states import ModelState
from jmvn.table.surface.state import SurfaceState, get_particle_shapes
lazy from jmvn.table.surface.fitting import check_runs

FORMAT, VERSION = "jmvn-model", 2
_HEADER_NAME = "model.json"
_MAX_UNPACKED_BYTES = 2**34
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # in the container
    *(ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, MemoryError),
)


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Whether a file is meant to be a saved model, valid or not, rather than a table."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(30 + len(_HEADER_NAME))
    except OSError, ValueError:
        return False
    has_signature = start[:2] == b"PK" and start[30:] == _HEADER_NAME.encode()
    return Path(path).suffix == ".jmvn" or has_signature


def save_state(state: ModelState, path: str | os.PathLike[str]) -> None:
    header, arrays = _encode_state(state)
    with (
        write_atomically(Path(path).expanduser()) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), json.dumps(header, indent=1))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    if isinstance(state, SurfaceState):
        emit_warning("A response surface needs its raw rows, so the saved file contains them.")
    elif state.sampling:
        emit_warning(
            "This model needs its raw rows to be updated, so the saved file contains them."
        )


def load_state(path: str | os.PathLike[str]) -> ModelState:
    name = quote_text(path, 200)
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise InputError(f"Cannot open {name}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError("too large")
            header = json.loads(archive.read(_HEADER_NAME))
            if header["format"] != FORMAT or header["version"] < 1:
                raise ValueError("another format")
            if header["version"] <= VERSION:
                return _decode_state(header, _ArrayReader(archive))
    except _CORRUPTION_ERRORS as error:
        raise InputError(
            f"{name} is damaged, or is not a saved jmvn model. Restore a copy, or fit it again."
        ) from error
    raise InputError(
        f"{name} has format version {header['version']}, from a newer jmvn; this one reads up to "
        f"version {VERSION}. Upgrade jmvn."
    )


def _encode_state(state: ModelState) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays. Every key is written out, so that no rename can change one."""
    spec, sampling, rows = state.spec, state.sampling, state.rows
    arrays: dict[str, Any] = {}
    if spec.mean_prior is not None:
        arrays |= {
            "beliefs.columns": spec.mean_prior.columns,
            "beliefs.mean": spec.mean_prior.mean,
            "beliefs.sd": spec.mean_prior.sd,
        }
    arrays["extent"] = state.data_range
    if spec.prior is not None:
        arrays |= _encode_prior("prior", spec.prior)
    run = None
    if sampling and rows:
        run = {"steps": sampling.steps, "rhat": sampling.rhat, "ess": sampling.ess}
        arrays |= _encode_rows(rows) | _encode_prior("sampling_prior", sampling.prior)
    if isinstance(state, SurfaceState):
        arrays |= _encode_rows(state.rows) | {
            "particles.hyperparameters": state.particles.hyperparameters,
            "particles.values": state.particles.values,
        }
    else:
        arrays |= {
            "summaries.count": state.summaries.count,
            "summaries.mean": state.summaries.mean,
            "summaries.scatter": state.summaries.scatter,
        }
    arrays = {key: array for key, array in arrays.items() if array is not None}
    header = {
        "format": FORMAT,
        "version": VERSION if spec.inputs else 1,  # so that earlier releases open a joint model
        "sampling": run,
        "columns": spec.columns,
        "log": spec.log,
        "components": spec.components,
        "label_column": spec.label_column,
        "label_names": spec.label_names,
        "weight_column": spec.weight_column,
        "set_aside": spec.set_aside,
        "seed": spec.seed,
        "arrays": list(arrays),
    }
    if spec.inputs:
        header |= {"inputs": spec.inputs, "categories": spec.categories}
    return header, arrays


def _encode_rows(rows: Observations) -> dict[str, Any]:
    return {
        "rows.index": rows.index if rows.index.dtype.kind in "iu" else rows.index.astype(str),
        "rows.labels": rows.labels,
        "rows.lower": rows.lower_bounds,
        "rows.upper": rows.upper_bounds,
        "rows.values": rows.values,
        "rows.weights": rows.weights,
    }


def _encode_prior(prefix: str, prior: MixturePosterior) -> dict[str, Any]:
    return {
        f"{prefix}.concentration": prior.concentration,
        f"{prefix}.components.mean": prior.components.mean,
        f"{prefix}.components.count": prior.components.count,
        f"{prefix}.components.df": prior.components.df,
        f"{prefix}.components.lower": prior.components.lower,
    }


class _ArrayReader:
    """An archive's arrays, each checked against its checksum and the shape that it must have."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = json.loads(archive.read(_HEADER_NAME))["arrays"]

    def read_array(
        self, name: str, *shape: int | None, kinds: str = "f", finite: bool = True
    ) -> Any:
        with self._archive.open(f"{name}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            _check_format(not member.read())
        _check_format(array.dtype.kind in kinds and array.size > 0)
        _check_format(
            all(size in (None, actual) for size, actual in zip(shape, array.shape, strict=True))
        )
        _check_format(not finite or array.dtype.kind != "f" or bool(np.isfinite(array).all()))
        return array

    def read_optional(self, name: str, *shape: int | None, **options: Any) -> Any:
        return self.read_array(name, *shape, **options) if name in self.names else None


def _decode_state(header: dict[str, Any], arrays: _ArrayReader) -> ModelState:
    columns, count = _decode_names(header["columns"]), header["components"]
    dim = len(columns)

    def decode_prior(prefix: str) -> MixturePosterior:
        components = construct_unchecked(
            NormalInverseWishart,
            mean=arrays.read_array(f"{prefix}.components.mean", count, dim),
            count=arrays.read_array(f"{prefix}.components.count", count),
            df=arrays.read_array(f"{prefix}.components.df", count),
            lower=arrays.read_array(f"{prefix}.components.lower", count, dim, dim),
        )
        concentration = arrays.read_array(f"{prefix}.concentration", count)
        return construct_unchecked(
            MixturePosterior, concentration=concentration, components=components
        )

    mean_prior = None
    if (prior_columns := arrays.read_optional("beliefs.columns", None, kinds="i")) is not None:
        mean_prior = MeanPrior(
            prior_columns,
            *(arrays.read_array(f"beliefs.{key}", len(prior_columns)) for key in ("mean", "sd")),
        )
        _check_format(set(prior_columns.tolist()) <= set(range(dim)) and count == 1)
    spec = ModelSpec(
        columns=columns,
        log=_decode_names(header["log"]),
        components=count,
        prior=decode_prior("prior") if "prior.concentration" in arrays.names else None,
        mean_prior=mean_prior,
        label_column=header["label_column"],
        label_names=_decode_names(header["label_names"]),
        weight_column=header["weight_column"],
        set_aside=dict(header["set_aside"].items()),
        seed=header["seed"],
    )
    _check_format(
        type(count) is type(spec.seed) is int and spec.seed >= 0 and set(spec.log) <= set(columns)
    )
    _check_format(len(spec.label_names) in (0, count))
    _check_format(
        isinstance(spec.label_column, str | None) and isinstance(spec.weight_column, str | None)
    )
    if header["version"] >= 2:
        return _decode_surface(header, spec, arrays)
    counts = arrays.read_array("summaries.count", None if header["sampling"] else 1, count)
    mean, scatter = (
        arrays.read_array(f"summaries.{key}", *counts.shape, *[dim] * axes)
        for key, axes in (("mean", 1), ("scatter", 2))
    )
    _check_format(bool((counts >= 0).all()))
    rows = sampling = None
    if header["sampling"]:
        rows, run = _decode_rows(arrays, dim), header["sampling"]
        sampling = SamplerRun(decode_prior("sampling_prior"), run["steps"], run["rhat"], run["ess"])
    data_range = arrays.read_array("extent", 2, dim)
    return check_posterior(
        FittedState(spec, Summary(counts, mean, scatter), data_range, rows, sampling)
    )


def _decode_surface(header: dict[str, Any], spec: ModelSpec, arrays: _ArrayReader) -> SurfaceState:
    categories = {name: _decode_names(levels) for name, levels in header["categories"].items()}
    spec = replace(spec, inputs=_decode_names(header["inputs"]), categories=categories)
    rows, factors = (
        _decode_rows(arrays, len(spec.columns)),
        spec.columns[len(spec.numeric_columns) :],
    )
    _check_format(spec.inputs == tuple(spec.columns[index] for index in spec.input_indices))
    _check_format(bool(spec.inputs) and set(factors) == set(categories) <= set(spec.inputs))
    _check_format(spec.components == 1 and spec.prior is None and bool((rows.counts > 0).all()))
    for name in factors:
        codes = rows.values[:, spec.columns.index(name)]
        _check_format(bool(np.isin(codes[~np.isnan(codes)], range(len(categories[name]))).all()))
    check_runs(spec, rows)
    shapes = get_particle_shapes(spec, rows)
    particles = Particles(
        arrays.read_array("particles.hyperparameters", *shapes[0]),
        arrays.read_array("particles.values", *shapes[1]) if shapes[1] else None,
    )
    return SurfaceState(spec, rows, particles)


def _decode_rows(arrays: _ArrayReader, dim: int) -> Observations:
    values = arrays.read_array("rows.values", None, dim, finite=False)
    return Observations(
        values,
        arrays.read_array("rows.index", len(values), kinds="iuU"),
        arrays.read_optional("rows.lower", *values.shape, finite=False),
        arrays.read_optional("rows.upper", *values.shape, finite=False),
        arrays.read_optional("rows.weights", len(values)),
        arrays.read_optional("rows.labels", len(values), kinds="i"),
    )


def _decode_names(names: Any) -> tuple[str, ...]:
    _check_format(isinstance(names, list) and all(isinstance(name, str) for name in names))
    _check_format(len(set(names)) == len(names))
    return tuple(names)


def _check_format(is_valid: bool) -> None:
    if not is_valid:
        raise ValueError("the file violates the format")
