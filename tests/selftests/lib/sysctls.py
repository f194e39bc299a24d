"""The files in /proc/sys/net/smc, and network namespaces to try them in."""

import contextlib
import os
import subprocess
from pathlib import Path

DIRECTORY = Path("/proc/sys/net/smc")
# What `rmem` and `wmem` read as while they aren't set.
UNSET_BUFFER = 65536


def read(name):
    return int((DIRECTORY / name).read_text())


def write(name, value):
    (DIRECTORY / name).write_text(str(value))


def restore(name, value):
    """Writes back what `read` gave. In smc_rs, a buffer's default would count as a choice."""
    is_default = name in ("rmem", "wmem") and value == UNSET_BUFFER
    if is_default:
        # The C module and the last release refuse this, and take their default.
        with contextlib.suppress(OSError):
            write(name, 0)
            return
    write(name, value)


@contextlib.contextmanager
def changing(values, read_one, write_one, restore_one):
    before = {name: read_one(name) for name in values}
    try:
        for name, value in values.items():
            write_one(name, value)
        yield
    finally:
        for name, value in before.items():
            restore_one(name, value)


def changed(**values):
    return changing(values, read, write, restore)


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextlib.contextmanager
def new_namespace():
    with open("/proc/self/ns/net") as home:
        os.unshare(os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(home)
