"""Outputs that appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastpca._system.scratch import OLD, scratch_folder


def check_target(path: str | os.PathLike[str], *, store: bool = False) -> Path:
    """Return where `path` leads, if a file can be put there, or with `store` a Zarr folder."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")
    if store and target.is_dir():
        # Replacing a folder deletes all that it holds, so it must be a single array.
        if any(target.iterdir()) and not _is_zarr_array(target):
            raise FileExistsError(
                f"Cannot write {path}: it is a folder that holds more than a Zarr array. "
                "Choose another name."
            )
    elif target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists and is not a regular file.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str], *, store: bool = False) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the body has succeeded."""
    target = check_target(path, store=store)
    # Beside the target, because a rename is atomic only within one file system.
    with scratch_folder(target.parent) as folder:
        scratch = folder / target.name
        try:
            yield scratch
        except OSError as error:
            # A failed write names no file, or the scratch one. Failed reads name their input.
            if error.errno and (error.filename is None or folder.name in str(error.filename)):
                raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
            raise
        if store and target.exists():
            # A folder cannot be renamed onto another, so the old one steps aside.
            (folder / OLD).mkdir()
            target.rename(folder / OLD / target.name)
        elif target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def _is_zarr_array(folder: Path) -> bool:
    header = folder / "zarr.json"
    return (folder / ".zarray").is_file() or (
        header.is_file() and json.loads(header.read_bytes()).get("node_type") == "array"
    )
