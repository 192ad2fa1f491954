import os
from pathlib import Path

import pytest
from hypothesis import settings

# For the processes that the tests start: idle BLAS threads would spin on each other's cores, and
# without bytecode each would compile the libraries again.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of published data sets, which are not ours to ship."""
    if "FASTPCA_TEST_DATA" not in os.environ:
        pytest.skip("FASTPCA_TEST_DATA is not set")
    return Path(os.environ["FASTPCA_TEST_DATA"])
