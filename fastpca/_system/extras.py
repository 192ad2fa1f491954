"""Optional libraries, imported with advice for when they are absent."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra of fastpca brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which is not installed. "
            f'In a clone of fastpca, run: pip install ".[{extra}]"'
        ) from error
