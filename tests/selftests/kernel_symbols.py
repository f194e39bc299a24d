"""Where the running kernel has its code."""

from pathlib import Path


def code_of(function):
    """The range of addresses that a kernel function has."""
    symbols = [line.split() for line in Path("/proc/kallsyms").read_text().splitlines()]
    (start,) = (int(address, 16) for address, _, name, *_ in symbols if name == function)
    return start, min(a for address, *_ in symbols if (a := int(address, 16)) > start)
