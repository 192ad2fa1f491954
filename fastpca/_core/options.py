"""The settings of a fit, checked once for the estimator and the command line alike."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fastpca._core.choices import CHOICES, RULES
from fastpca._core.inputs import Seed

_INTEGER = int | np.integer
_UNITS = {"": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("i", 1024))
}


@dataclass(frozen=True)
class Options:
    """The arguments of `PCA`, which documents them."""

    n_components: Any = None
    backend: str = "auto"
    svd_solver: str = "auto"
    center: bool = True
    scale: str | None = None
    whiten: bool = False
    precision: str = "auto"
    missing: str = "error"
    memory_limit: int | str | None = None
    progress: bool | str = "auto"
    tol: float = 0.0
    random_state: Seed = None
    iterated_power: int | str = "auto"
    n_oversamples: int = 10
    power_iteration_normalizer: str = "auto"
    copy: bool = True
    preprocess: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
                self._refuse(name, "one of " + ", ".join(map(repr, choices)))
        wanted = self.n_components
        if not (wanted is None or self.rule in RULES or is_count_or_fraction(wanted)):
            rules = ", ".join(map(repr, RULES))
            self._refuse("n_components", f"a count, a fraction between 0 and 1, {rules} or None")
        if not (isinstance(self.tol, Real) and float(self.tol) >= 0):
            self._refuse("tol", "a number from 0")
        if not (_is_word(self.iterated_power, "auto") or _is_integer(self.iterated_power, least=0)):
            self._refuse("iterated_power", "'auto' or a count from 0")
        if not _is_integer(self.n_oversamples, least=1):
            self._refuse("n_oversamples", "a count from 1")
        generators = np.random.RandomState | np.random.Generator | None
        if not (isinstance(self.random_state, generators) or _is_integer(self.random_state, 0)):
            self._refuse("random_state", "None, an integer from 0 or a NumPy random generator")
        if self.memory_limit is not None:
            parse_bytes(self.memory_limit)

    def _refuse(self, name: str, expected: str) -> None:
        raise ValueError(
            f"The {name!r} parameter of PCA must be {expected}. Got {getattr(self, name)!r}."
        )

    @property
    def count(self) -> int | None:
        """The number of components, when it does not depend on the data."""
        return int(self.n_components) if isinstance(self.n_components, _INTEGER) else None

    @property
    def fraction(self) -> float | None:
        wanted = self.n_components
        return float(wanted) if self.count is None and isinstance(wanted, Real) else None

    @property
    def rule(self) -> str | None:
        return self.n_components if isinstance(self.n_components, str) else None

    def generator(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        return np.random.default_rng(0 if self.random_state is None else self.random_state)


def _is_word(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word


def _is_integer(value: object, least: int) -> bool:
    return isinstance(value, _INTEGER) and not isinstance(value, bool) and int(value) >= least


def is_count_or_fraction(value: object) -> bool:
    return _is_integer(value, least=1) or (isinstance(value, Real) and 0 < float(value) < 1)


def parse_bytes(size: object) -> int:
    """Read 2_000_000, "2GB" or "1.5 GiB" as a number of bytes."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e\+?\d+)?) *((?:[kmgt]i?)?)b?", str(size).strip().lower())
    if not match or not 1 <= float(match[1]) * _UNITS[match[2]] < np.inf:
        raise ValueError(
            f"memory_limit must be a positive number of bytes or text such as '2GB'. Got {size!r}."
        )
    return int(float(match[1]) * _UNITS[match[2]])


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
