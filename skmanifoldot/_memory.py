"""The size past which a job is refused before it allocates."""

import sys
from pathlib import Path

import psutil

# One job may take this fraction of the memory. The rest is for the caller's data, and for other programs.
_FRACTION = 0.5
# Linux lists a process's control groups in the first file, and keeps their limits below the second.
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller: the folder of the hierarchy, and the file with the limit, in versions 2 and 1.
_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
# Any process that can import this package has room for this, and reading the limits would take longer than
# the job.
_NEGLIGIBLE_BYTES = 2**24


def memory_limit() -> float:
    """Return the bytes that one job may take, given the machine, its control groups and `ulimit`."""
    return _FRACTION * min(psutil.virtual_memory().total, *_cgroup_limits(), *_process_limits(), sys.maxsize)


def exceeds_memory(n_bytes: float) -> bool:
    """Tell whether a job needs more than the limit."""
    return n_bytes > _NEGLIGIBLE_BYTES and n_bytes > memory_limit()


def check_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse `job` before it allocates, if it needs more than the limit."""
    if exceeds_memory(n_bytes):
        raise ValueError(
            f"{job} needs {n_bytes / 1e9:,.1f} GB, over the limit of {memory_limit() / 1e9:,.1f} GB, "
            f"which is {_FRACTION:.0%} of the memory that this process may use. {remedy}"
        )


def _cgroup_limits() -> list[int]:
    """The limit of each control group that holds this process, however deeply."""
    files = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _LIMIT_FILES:
            hierarchy, name = _LIMIT_FILES[controller]
            group = Path(path.lstrip("/"))
            files += [_CGROUPS / hierarchy / folder / name for folder in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]


def _process_limits() -> list[int]:
    if sys.platform == "win32":
        return []
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]
