"""Opens each file with the reader of its format, and stacks them."""

import os
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from fastpca._io.base import Source
from fastpca._io.columns import Tabular
from fastpca._io.errors import InputError, blaming, listing
from fastpca._io.options import ScanOptions
from fastpca._io.paths import READERS, expand, reader_of
from fastpca._io.shards import Shards
from fastpca._io.stamps import stamps_of, unchanged
from fastpca._io.subset import Subset

PASSED_OVER = "Files passed over"


def open_files(inputs: Iterable[str | os.PathLike[str]], options: ScanOptions) -> Source:
    paths, passed = expand(inputs)
    if all(reader_of(path) == "images" for path in paths):
        from fastpca._io.files.images import ImageSource

        source = narrowed(ImageSource(paths), options, "the images")
    else:
        options = replace(options, shards=len(paths))
        source = _open_file(paths[0], options)
        if len(paths) > 1:
            names = source.description.names
            if names and options.columns is not None:
                # Positions refer to the first file: the others may be in another order.
                options = replace(options, columns=names, exclude=())
            elif isinstance(source, Tabular) and names:
                options = replace(options, exclude=source.columns.names_of(options.exclude))
            rest = [_open_file(path, options) for path in paths[1:]]
            source = Shards([source, *rest], [str(path) for path in paths])
    if passed:
        source.notes = [*source.notes, f"{PASSED_OVER}: {listing(p.name for p in passed)}."]
    return source


def narrowed(source: Source, options: ScanOptions, where: str) -> Source:
    """Apply `columns` and `exclude` to an array. Tables have done so themselves."""
    if isinstance(source, Tabular) or (options.columns is None and not options.exclude):
        return source
    with blaming(where):
        return Subset(source, options, where)


def _open_file(path: Path, options: ScanOptions) -> Source:
    with blaming(path):
        reader = reader_of(path) or ("text" if options.separator else None)
        if not (path.is_file() or path.is_dir()):
            raise InputError("it is a pipe, a device or a broken link. Save the data to a file.")
        if reader is None:
            raise InputError(
                f"its suffix is none of {' '.join(READERS)}. If it is a text table, "
                "give its --separator (separator= in fastpca.scan)."
            )
        if path.is_file() and not path.stat().st_size:
            raise InputError("the file is empty. Restore it, or leave it out.")
        stamps = stamps_of(path)
    with unchanged(stamps), blaming(path):
        home = reader if reader == "text" else f"files.{reader}"
        source = import_module(f"fastpca._io.{home}").open_file(path, options)
        if source.description.rows == 0:
            raise InputError("it has no rows. Restore it, or leave it out.")
    source.stamps = stamps
    return narrowed(source, options, str(path))
