import pytest
from click.testing import CliRunner
from distributed import Client

from fastpca._cli import cli
from tests.gpu.conftest import cupy  # noqa: F401


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FASTPCA_BACKEND", raising=False)


@pytest.fixture
def run():
    def invoke(line, code=0):
        result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def client():
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with Client(n_workers=2, threads_per_worker=1, protocol="tcp://", **options) as started:
        yield started
