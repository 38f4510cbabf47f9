"""The limit on a process's open files, which every connection counts against."""

import sys
from contextlib import suppress

# The most that macOS grants by default, whatever its hard limit says.
_AMPLE = 10_240


def allow_open_files(wanted: int = _AMPLE) -> int:
    """Raises the soft limit as far as it may. Returns how many of those wanted can be open."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = (
        sys.maxsize if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    for target in (min(_AMPLE, hard), min(wanted, hard)):
        if target > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (target, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
                soft = target
    return min(soft, wanted)
