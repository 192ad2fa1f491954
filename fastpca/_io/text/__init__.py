"""Text tables as people save them: CSV, TSV and their relatives."""

from pathlib import Path

from fastpca._io.base import Source
from fastpca._io.options import ScanOptions
from fastpca._io.text.source import TextSource


def open_file(path: Path, options: ScanOptions) -> Source:
    return TextSource(path, options)
