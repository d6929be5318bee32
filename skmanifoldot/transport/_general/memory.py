"""The size past which work on all pairs of points is refused."""

import os
from pathlib import Path

# One job may take this share of the memory. The rest is for the caller's data, and for other programs.
_SHARE = 0.5
# Where a container states its allowance, under versions 2 and 1 of Linux's control groups.
_ALLOWANCES = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Python cannot ask Windows, which is taken for a common laptop.
_ASSUMED_BYTES = 16e9


def memory_limit() -> float:
    """Return the bytes that one job may take on this machine, or in this container."""
    if not hasattr(os, "sysconf"):
        return _SHARE * _ASSUMED_BYTES
    allowances = [path.read_text().strip() for path in _ALLOWANCES if os.access(path, os.R_OK)]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return _SHARE * min([installed, *(int(text) for text in allowances if text.isdigit())])


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse `what` before it allocates, if it needs more than the limit."""
    if n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, over the limit of {limit / 1e9:,.1f} GB, which is "
            f"{_SHARE:.0%} of the memory here. {remedy}"
        )
