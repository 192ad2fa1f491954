"""The model file: one .npz with no pickle. docs/model-file.md describes the format."""

import os
import warnings
from dataclasses import asdict, fields
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from fastpca._storage import archive_footer, container
from fastpca._system.atomic import replacing
from fastpca._values.model import Model
from fastpca._values.moments import Moments
from fastpca._values.options import Options
from fastpca._values.plan import Plan

FORMAT = 1

_ARRAYS = ("mean", "scale", "components", "variances", "negligible", "residuals")
_FACTS = ("total_variance", "rows", "weight", "centered", "whiten", "names", "image_shape")
# These suit the machine that fitted the model, not the one that loads it.
_LOCAL_OPTIONS = ("backend", "memory_limit")


class Saved(NamedTuple):
    model: Model
    options: Options
    plan: Plan
    moments: Moments | None = None
    """What `partial_fit` needs to go on."""


def save(saved: Saved, path: str | os.PathLike[str]) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        write(saved, file)
        os.fsync(file.fileno())


def load(path: str | os.PathLike[str]) -> Saved:
    """Read a model file, or the model in an archive."""
    if not is_archive(path):
        with Path(path).expanduser().open("rb") as file:
            return read(file, path)
    with archive_footer.reading(Path(path).expanduser()) as (_, (header, model, _)):
        normalised = header["normalised"]
    if normalised:
        warnings.warn(
            f"The model in {path} was fitted to rows of length 1, so scale rows to that length "
            "before transform. For search, use fastpca.open_archive, which does it for you.",
            stacklevel=3,
        )
    return read(model, path)


def is_archive(path: str | os.PathLike[str]) -> bool:
    with Path(path).expanduser().open("rb") as file:
        return file.read(len(archive_footer.MAGIC)) == archive_footer.MAGIC


def write(saved: Saved, file: IO[bytes]) -> None:
    model, options, plan, moments = saved
    header = {
        "model": {name: getattr(model, name) for name in _FACTS},
        "options": {
            field.name: _plain(getattr(options, field.name))
            for field in fields(options)
            if field.name not in _LOCAL_OPTIONS
        },
        "plan": asdict(plan),
    }
    arrays = {name: getattr(model, name) for name in _ARRAYS}
    if moments is not None:
        header["moments"], more = container.pack_moments(moments)
        arrays |= more
    container.write(file, "model", FORMAT, header, arrays)


def read(file: IO[bytes], name: object) -> Saved:
    with container.reading(file, name, "model", FORMAT) as (header, arrays):
        facts: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in header["model"].items()
        }
        facts.update({key: arrays[key] for key in _ARRAYS if key in arrays})
        model = Model(**facts)
        _check(model)
        moments = (
            container.unpack_moments(header["moments"], arrays) if "moments" in header else None
        )
        return Saved(model, Options(**header["options"]), Plan(**header["plan"]), moments)


def _plain(value: Any) -> Any:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return value.item() if isinstance(value, np.generic) else value


def _check(model: Model) -> None:
    count, width = model.components.shape
    for name, length in (
        ("mean", width),
        ("scale", width),
        ("variances", count),
        ("negligible", count),
    ):
        if getattr(model, name).shape != (length,):
            raise ValueError(f"its {name} does not match its components")
