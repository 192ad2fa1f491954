"""What kernels add to `Kernels` when they compute in a memory of their own."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpca._backends.base import Kernels
from fastpca._sources.base import Part
from fastpca._values.types import Values


class DeviceKernels(Kernels):
    """They take only the blocks that they read themselves, which are dense and on the device."""

    @property
    @abstractmethod
    def gaps(self) -> Any:
        """A module with the functions of `fastpca._matrix.gaps`, for such blocks."""

    @abstractmethod
    def rows(self, part: Part, height: int, copied: bool) -> Iterator[Values]:
        """Yield the part's rows, each block valid until the next is asked for.

        `height` bounds what is read on the host. Blocks that will be `copied` stay small.
        """

    @abstractmethod
    def columns(self, part: Part, height: int) -> Iterator[Values]:
        """Yield the rows of a part of the transposed data."""

    @abstractmethod
    def empty(self, rows: int, width: int, dtype: np.dtype[Any], beside: Values | None) -> Values:
        """Return a new matrix on the same device as a block, or else on the current one."""
