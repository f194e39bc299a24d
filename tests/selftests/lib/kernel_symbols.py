"""Where the running kernel has its code."""

import functools
import subprocess


@functools.cache
def code_of(function):
    """The range of addresses that a kernel function has."""
    # The list is in order of address. On the debug kernel, Python is slow to read it all.
    lines = subprocess.check_output(["grep", "-m1", "-A8", f" {function}$", "/proc/kallsyms"])
    start, *later = (int(line.split()[0], 16) for line in lines.splitlines())
    return start, min(address for address in later if address > start)
