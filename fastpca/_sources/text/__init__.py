"""Text tables as people save them: CSV, TSV and their relatives."""

from pathlib import Path

from fastpca._sources.base import Source
from fastpca._sources.options import ScanOptions
from fastpca._sources.text.source import TextSource


def open_file(path: Path, options: ScanOptions) -> Source:
    return TextSource(path, options)
