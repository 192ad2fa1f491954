"""Feature compression: rows to an archive of short codes, and back, and search over it."""

from fastpca._compression.archive import decompress, open_archive
from fastpca._compression.pipeline import compress

__all__ = ["compress", "decompress", "open_archive"]
