"""What this machine has to spare."""

import os
import re
import sys
from functools import cache
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    """The cores that this process may use, container quotas included."""
    from joblib import cpu_count

    return cpu_count()


def free_memory() -> int:
    """The bytes that could be allocated now, container limits included."""
    if sys.platform != "linux":
        import psutil

        return int(psutil.virtual_memory().available)
    free = 1024 * _field(Path("/proc/meminfo"), "MemAvailable")
    for limit, statistics, used in _container_limits():
        free = min(free, limit - _field(statistics, used))
    return max(free, 0)


@cache
def _container_limits() -> list[tuple[int, Path, str]]:
    """Each memory limit on this process's control groups, and where their use is reported."""
    memberships = Path("/proc/self/cgroup")
    limits = []
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        # Page cache is left out of the use, since the kernel gives it up on demand.
        name, used = (
            ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        )
        for level in (Path(group), *Path(group).parents):
            file = _CGROUP / controllers / level.relative_to("/") / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                limits.append((int(text), file.with_name("memory.stat"), used))
    return limits


def _field(file: Path, name: str) -> int:
    match = (
        re.search(rf"^{name}:? +(\d+)", file.read_text(), re.MULTILINE) if file.exists() else None
    )
    return int(match[1]) if match else 0
