"""What a new process pays before its first result."""

from .workloads import cases

_FIRST_CALL = (
    "import numpy; from fastpca import PCA; "
    "PCA(4, backend='numba').fit(numpy.random.default_rng(0).random((20_000, 64), 'float32'))"
)
_CACHES = {
    "warm": f"import subprocess, sys; subprocess.run([sys.executable, '-c', {_FIRST_CALL!r}])",
    "cold": (
        "import os, tempfile; folder = tempfile.TemporaryDirectory(); "
        "os.environ['NUMBA_CACHE_DIR'] = folder.name"
    ),
}


class Imports:
    def timeraw_package(self):
        return "import fastpca"

    def timeraw_command_line(self):
        return "import fastpca._cli"

    def timeraw_estimator(self):
        return "from fastpca import PCA"


class FirstCall:
    repeat, rounds = 3, 1
    param_names = ("kernel_cache",)
    params = (cases(_CACHES),)

    def timeraw_fit(self, cache):
        return _FIRST_CALL, _CACHES[cache]
