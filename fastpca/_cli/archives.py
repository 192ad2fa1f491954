"""An archive in the place of a model. Only an archive makes a command import Arrow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastpca._core.options import format_bytes
from fastpca._io.storage.model_file import is_archive

if TYPE_CHECKING:
    from fastpca._compression.reader import ArchiveReader
    from fastpca._io.storage.archive_footer import Header

_FACTS = ("dtype", "metric", "normalised", "labels", "reconstruction_error", "recall")


def open_if_archive(path: str) -> ArchiveReader | None:
    if not is_archive(path):
        return None
    from fastpca._compression.reader import ArchiveReader

    return ArchiveReader(path)


def archive_facts(archive: ArchiveReader) -> Header:
    return {key: archive.header[key] for key in _FACTS} | {"bytes": archive.path.stat().st_size}


def archive_lines(archive: ArchiveReader) -> list[str]:
    facts = archive_facts(archive)
    lines = [
        f"An archive of {archive.rows:,} rows in {facts['dtype']} codes: "
        f"{format_bytes(facts['bytes'])}, reconstruction error {facts['reconstruction_error']:.4g}"
    ]
    if facts["metric"]:
        unit_rows = ", on rows scaled to length 1" * archive.normalised
        lines.append(f"For search by {facts['metric']}{unit_rows}: recall@10 {facts['recall']:.3f}")
    if facts["labels"]:
        lines.append(f"Labels: {', '.join(facts['labels'])}")
    return lines
