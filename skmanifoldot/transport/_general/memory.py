"""The size past which work on all pairs of points is refused."""

# Fixed, so that a job that runs on one machine is not refused on the next. A laptop can just hold it.
_LIMIT_GB = 12


def fits_in_memory(n_bytes: float) -> bool:
    """Say whether a job of this size is within the limit."""
    return n_bytes <= _LIMIT_GB * 1e9


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse `what` before it allocates, if it needs more than the limit."""
    if not fits_in_memory(n_bytes):
        raise ValueError(f"{what} needs {n_bytes / 1e9:,.0f} GB, over the limit of {_LIMIT_GB} GB. {remedy}")
