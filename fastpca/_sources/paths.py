"""From files, folders and globs to a list of files in natural order."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from fastpca._sources.errors import listing

# The module of this package that reads each suffix.
READERS = {
    suffix: reader
    for reader, suffixes in {
        "npy": ".npy",
        "npz": ".npz",
        "parquet": ".parquet .parq .pq",
        "feather": ".feather .arrow .arrows .ipc",
        "hdf5": ".h5 .hdf5 .hdf .h5ad",
        "zarr": ".zarr",
        "safetensors": ".safetensors",
        "vecs": ".fvecs .bvecs .ivecs",
        "images": ".png .jpg .jpeg .pgm .ppm .pbm .bmp .gif .tif .tiff .webp",
        "text": ".csv .tsv .tab .psv .txt .dat .data",
    }.items()
    for suffix in suffixes.split()
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def reader_of(path: Path) -> str | None:
    if path.is_dir():
        markers = ("zarr.json", ".zarray", ".zgroup")
        return "zarr" if any((path / marker).exists() for marker in markers) else None
    if path.suffix.lower() in COMPRESSIONS:
        return "text" if READERS.get(Path(path.stem).suffix.lower(), "text") == "text" else None
    return READERS.get(path.suffix.lower())


def expand(inputs: Iterable[str | os.PathLike[str]]) -> tuple[list[Path], list[Path]]:
    """Return the files and stores to read, and the files of folders that were passed over."""
    found: list[Path] = []
    passed: list[Path] = []
    for given in inputs:
        for path in _matches(given):
            if path.is_dir() and not reader_of(path):
                files = _walk(path)
                data = _data_files(path, files)
                found += data
                passed += sorted(set(files) - set(data))
            else:
                found.append(path)
    return found, passed


def natural_key(path: Path) -> list[list[str | int]]:
    """Sort part-2 before part-10."""
    return [
        [int(run) if i % 2 else run.casefold() for i, run in enumerate(re.split(r"(\d+)", part))]
        for part in path.parts
    ]


def _matches(given: str | os.PathLike[str]) -> list[Path]:
    if "://" in str(given):
        raise FileNotFoundError(
            f"Cannot read {given}: only local paths work. Download or mount it."
        )
    path = Path(given).expanduser()
    if str(given) and path.exists():
        return [path.absolute()]
    if not re.search(r"[*?[]", str(path)):
        raise FileNotFoundError(f"Cannot read {given}: there is no such file or folder.")
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    paths = [Path(match).absolute() for match in matches]
    # Spark and Dask leave _SUCCESS and _metadata among their shards.
    paths = [one for one in paths if reader_of(one) or not one.name.startswith("_")]
    if path.name == "**":  # That lists each folder as well as what it holds.
        paths = [one for one in paths if one.is_file()]
    if not paths:
        raise FileNotFoundError(f"No file matches {given}. Check the pattern and the folder.")
    return sorted(paths, key=natural_key)


def _walk(folder: Path) -> list[Path]:
    files: list[Path] = []
    for path in sorted(sorted(folder.iterdir()), key=natural_key):
        if path.is_dir() and not path.name.startswith((".", "_")):
            files += [path] if reader_of(path) else _walk(path)
        elif not path.is_dir() and not path.name.startswith("."):
            files.append(path)
    return files


def _data_files(folder: Path, files: list[Path]) -> list[Path]:
    """Return the files of the folder's one format. Beside any other, a .txt file is a remark."""
    known = [path for path in files if reader_of(path)]
    data = [path for path in known if path.suffix.lower() != ".txt"] or known
    if not data:
        raise FileNotFoundError(
            f"The folder {folder} holds no file of a format that fastpca reads."
        )
    if len(set(map(reader_of, data))) > 1:
        suffixes = sorted({path.suffix for path in data})
        pattern = folder / "**" / f"*{suffixes[0]}"
        raise ValueError(
            f"The folder {folder} holds several formats: {listing(suffixes)}. "
            f'Choose one with a pattern such as "{pattern}".'
        )
    return data
