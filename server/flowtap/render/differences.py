"""Showing two texts so that their difference is in view."""

from flowtap.analysis.evidence.quoting import common_prefix_length


def without_common_start(one: str, other: str, *, longest: int, kept: int) -> tuple[str, str]:
    """Cut off the start that two texts share, if it is over `longest` characters. The last `kept` of those stay."""
    shared = common_prefix_length(one, other)
    if shared <= longest:
        return one, other
    return f"…{one[shared - kept :]}", f"…{other[shared - kept :]}"
