"""Feature compression: rows to an archive of short codes, and back, and search over it."""

from fastpca._compression.archive import Archive, decompress, open_archive
from fastpca._compression.codec import Codec
from fastpca._compression.outcome import Compression
from fastpca._compression.pipeline import compress

__all__ = ["Archive", "Codec", "Compression", "compress", "decompress", "open_archive"]
