"""Tensors in safetensors files."""

import json
from pathlib import Path

import numpy as np

from fastpca._io.base import Source
from fastpca._io.errors import InputError
from fastpca._io.files.raw import RawLayout, RawSource
from fastpca._io.options import ScanOptions
from fastpca._io.stored import choose_key, key_notes
from fastpca._system.extras import require

NUMPY_KINDS = {"F": "f", "I": "i", "U": "u"}
ML_DTYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


def open_file(path: Path, options: ScanOptions) -> Source:
    # The library checks the header against the file. It would map the values, so we read those.
    with require("safetensors", "io").safe_open(path, "numpy") as file:
        shapes = {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
    key = choose_key(shapes, options.key)
    with path.open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[key]
        offset = file.tell() + entry["data_offsets"][0]
    source = RawSource(path, RawLayout(shapes[key], _dtype(entry["dtype"]), offset))
    source.notes = key_notes(shapes, key)
    return source


def _dtype(code: str) -> np.dtype:
    if code in ML_DTYPES:
        return np.dtype(getattr(require("ml_dtypes", "io"), ML_DTYPES[code]))
    if code == "BOOL":
        return np.dtype(bool)
    if code[0] in NUMPY_KINDS and code[1:] in ("8", "16", "32", "64"):
        return np.dtype(f"<{NUMPY_KINDS[code[0]]}{int(code[1:]) // 8}")
    raise InputError(f"its tensor has dtype {code}. Save it as floats or integers.")
