"""The failures that one layer raises and another acts on."""


class NotFinite(ArithmeticError):
    """A kernel's sums are not finite: the data holds NaN or infinity, or a product overflowed."""


class Overflow(ValueError):
    """Finite data overflowed the precision of the products."""


class MemoryLimitError(MemoryError, ValueError):
    """No plan fits the memory budget."""


class BackendError(RuntimeError, ValueError):
    """The backend that was asked for cannot run here."""
