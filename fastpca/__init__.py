"""Fast, exact principal component analysis for data of any shape and size."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastpca._estimators.old_pickles import OldPaths as _OldPaths

if TYPE_CHECKING:
    from fastpca._analysis.cluster import Clustering, cluster
    from fastpca._analysis.report import report
    from fastpca._backends import backends
    from fastpca._compression import Archive, Codec, Compression, compress, decompress, open_archive
    from fastpca._core.plan import Plan
    from fastpca._estimators.diagnosis import Diagnosis
    from fastpca._estimators.kernel_pca import KernelPCA
    from fastpca._estimators.lda import LinearDiscriminantAnalysis
    from fastpca._estimators.loading import load
    from fastpca._estimators.pca import PCA
    from fastpca._estimators.summary import Summary
    from fastpca._io import scan

__version__ = "0.1.0"
__all__ = [
    "PCA",
    "Archive",
    "Clustering",
    "Codec",
    "Compression",
    "Diagnosis",
    "KernelPCA",
    "LinearDiscriminantAnalysis",
    "Plan",
    "Summary",
    "backends",
    "cluster",
    "compress",
    "decompress",
    "load",
    "open_archive",
    "report",
    "scan",
]

# Names load on first use, so that the command line starts without NumPy or scikit-learn.
_HOMES = {
    "PCA": "_estimators.pca",
    "Archive": "_compression",
    "Clustering": "_analysis.cluster",
    "Codec": "_compression",
    "Compression": "_compression",
    "Diagnosis": "_estimators.diagnosis",
    "KernelPCA": "_estimators.kernel_pca",
    "LinearDiscriminantAnalysis": "_estimators.lda",
    "Plan": "_core.plan",
    "Summary": "_estimators.summary",
    "backends": "_backends",
    "cluster": "_analysis.cluster",
    "compress": "_compression",
    "decompress": "_compression",
    "load": "_estimators.loading",
    "open_archive": "_compression",
    "report": "_analysis.report",
    "scan": "_io",
}

sys.meta_path.append(_OldPaths())


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("fastpca.plot")
    if name in _HOMES:
        return getattr(import_module(f"fastpca.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fastpca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "plot"]
