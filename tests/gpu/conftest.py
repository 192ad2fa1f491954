"""One suite, for a real GPU where there is one and for the stand-in elsewhere."""

import shutil
from functools import cache
from importlib import import_module

import pytest

from tests.gpu import stand_in
from tests.gpu.stand_in import machine


@cache
def has_gpu():
    try:
        return import_module("cupy").is_available()
    except ImportError:
        return False


def _imitated():
    if shutil.which("g++") is None:
        pytest.skip("the stand-in for CuPy runs the kernels through g++")
    machine.cards[:] = [machine.Card(), machine.Card()]
    machine.counts.clear()
    with stand_in.installed() as module:
        yield module


@pytest.fixture(scope="module")
def cupy():
    if has_gpu():
        yield import_module("cupy")
    else:
        yield from _imitated()


@pytest.fixture
def imitation():
    """The stand-in even beside a real GPU, for tests that count transfers or break the machine."""
    yield from _imitated()


@pytest.fixture
def hardware():
    if not has_gpu():
        pytest.skip("needs a GPU")
    return import_module("cupy")


@pytest.fixture(params=["quick doubles", "slow doubles"])
def any_card(request, cupy, monkeypatch):
    """Take the paths of both a data-centre card and a consumer one."""
    card = import_module("fastpca._backends.cupy.card")
    traits = card.card()._replace(quick_doubles=request.param == "quick doubles")
    monkeypatch.setattr(card, "_card", lambda device: traits)
    return traits


@pytest.fixture
def small_pieces(cupy, monkeypatch):
    """Cut even a test's small data into many pieces."""
    monkeypatch.setattr(import_module("fastpca._backends.cupy.memory"), "_MOST_BUDGET", 1 << 17)


@pytest.fixture(autouse=True)
def _no_backend_from_the_environment(monkeypatch):
    monkeypatch.delenv("FASTPCA_BACKEND", raising=False)
