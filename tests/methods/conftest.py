import os

import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def cluster():
    environment = dict(os.environ)
    with LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as started:
        os.environ.clear()  # Starting workers sets OMP_NUM_THREADS and the like here too.
        os.environ.update(environment)
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected
