"""Recognises what a caller passed, without importing the library that made it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from fastpca._core.types import Array, Values
from fastpca._io.array import ArraySource, as_matrix
from fastpca._io.base import Source
from fastpca._io.files import narrowed, open_files
from fastpca._io.objects.frame import open_frame
from fastpca._io.objects.memmap import MappedSource, mapping_of
from fastpca._io.objects.stream import StreamSource
from fastpca._io.options import ScanOptions
from fastpca._io.shards import Shards

CUDA_DEVICES = (2, 13)
"""DLPack's numbers for CUDA memory and for CUDA managed memory."""


def open_object(data: Any, options: ScanOptions) -> Source:
    if isinstance(data, np.ndarray | Source):
        source = data if isinstance(data, Source) else _open_array(data)
        return narrowed(source, options, "the array")
    if isinstance(data, str | os.PathLike):
        return open_files([data], options)
    if isinstance(data, list | tuple) and data:
        if all(isinstance(item, str | os.PathLike) for item in data):
            return open_files(data, options)
        if len(getattr(data[0], "shape", ())) == 2:
            blocks = [open_object(block, options) for block in data]
            return Shards(blocks, [f"block {i}" for i in range(len(blocks))])
    if type(data).__module__.startswith("dask"):
        return _module("objects.dask").open_dask(data, options)
    if foreign := _open_foreign(data, options):
        return narrowed(foreign, options, "the array")
    if isinstance(data, Iterable) and not _is_array_like(data):
        return StreamSource(open_object(block, options) for block in data)
    return narrowed(_open_array(data), options, "the array")


def open_images(images: Array, options: ScanOptions) -> Source:
    """Flatten an array of shape (n, h, w[, c])."""
    source = _open_array(images.reshape(len(images), np.prod(images.shape[1:])))
    source.description = replace(source.description, image_shape=images.shape[1:])
    return narrowed(source, options, "the array")


def _open_array(data: Values) -> Source:
    matrix = as_matrix(data)
    return ArraySource(matrix) if mapping_of(matrix) is None else MappedSource(matrix)


def _open_foreign(data: Any, options: ScanOptions) -> Source | None:
    # Base classes count too: a GeoDataFrame is a pandas frame.
    kinds = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(data).__mro__}
    library = type(data).__module__.partition(".")[0]
    if ("pandas", "DataFrame") in kinds:
        return open_frame(data, options)
    if kinds & {("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")}:
        return _module("objects.table").open_table(data, options)
    if ("polars", "LazyFrame") in kinds:
        raise ValueError("A LazyFrame has no rows yet. Pass its collect(), or the files it reads.")
    if ("h5py", "Dataset") in kinds or ("h5py", "Group") in kinds:
        return _module("files.hdf5").open_object(data, options)
    if ("zarr", "Array") in kinds or ("zarr", "Group") in kinds:
        return _module("files.zarr").open_object(data, options)
    if library in ("cupy", "cupyx") or (
        hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in CUDA_DEVICES
    ):
        return _module("objects.device").DeviceSource(data)
    return None


def _module(name: str) -> ModuleType:
    return import_module(f"fastpca._io.{name}")


def _is_array_like(data: object) -> bool:
    return (
        isinstance(data, Sequence | Mapping) or hasattr(data, "__array__") or hasattr(data, "shape")
    )
