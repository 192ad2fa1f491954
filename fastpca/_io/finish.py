"""The options that every input takes, applied once, above the readers."""

from fastpca._io.base import Source
from fastpca._io.errors import blaming
from fastpca._io.options import ScanOptions
from fastpca._io.recoded import with_gaps
from fastpca._io.subset import Subset
from fastpca._io.transposed import transposed


def finished(source: Source, options: ScanOptions, where: str) -> Source:
    """Columns are chosen first, so they are those of the input as it is stored."""
    with blaming(where):
        if options.columns is not None or options.exclude:
            source = source.taking(options) or Subset(source, options, where)
        if options.na_values and not source.reads_gaps:
            source = with_gaps(source, options)
        return transposed(source, where) if options.transpose else source
