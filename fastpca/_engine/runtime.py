"""From options to the resources that a plan may use."""

from functools import lru_cache
from time import monotonic

from fastpca._backends import status
from fastpca._backends.threads import thread_count
from fastpca._core.options import Options, parse_bytes
from fastpca._planner.placement import Resources
from fastpca._system.machine import free_memory

_SHARE_OF_FREE_MEMORY = 0.7


@lru_cache(maxsize=1)
def _recently_free(moment: int) -> int:
    """Asking the system takes as long as a small fit, so an answer serves for a moment."""
    return free_memory()


def resources(options: Options) -> Resources:
    if options.memory_limit is None:
        budget = int(_SHARE_OF_FREE_MEMORY * _recently_free(int(10 * monotonic())))
    else:
        budget = parse_bytes(options.memory_limit)
    return Resources(budget, thread_count(), status)
