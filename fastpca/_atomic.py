"""Outputs that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the body has succeeded."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists and is not a regular file.")
    # Beside the target, because a rename is atomic only within one file system.
    with TemporaryDirectory(prefix=".fastpca-", dir=target.parent) as folder:
        scratch = Path(folder, target.name)
        yield scratch
        scratch.replace(target)
