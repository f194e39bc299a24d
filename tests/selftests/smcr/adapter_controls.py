"""The parameters of fake_adapter, which makes soft-RoCE act as a real adapter."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from lib.links import remove_device
from lib.sysctls import changing

PARAMETERS = Path("/sys/module/fake_adapter/parameters")


class QueuePair(NamedTuple):
    device: str
    number: int
    vector: int
    # It is 0 until the queue pair is connected.
    roce_version: int
    posts: int
    bytes_written: int
    in_flight: int
    unpolled: int


def read(name):
    return (PARAMETERS / name).read_text().strip()


def write(name, value):
    (PARAMETERS / name).write_text(str(value))


def count(name):
    return int(read(name))


def queue_pairs(device=None):
    rows = (line.split() for line in read("queue_pairs").splitlines())
    return [QueuePair(name, *map(int, rest)) for name, *rest in rows if device in (None, name)]


def changed(**values):
    return changing(values, read, write, write)


@contextlib.contextmanager
def held(device):
    """The device's queue pairs work on, but report no completion and can't be stopped."""
    write("hold", device)
    try:
        yield
    finally:
        write("hold", "none")


def replace_devices(ports, adapter):
    """Gives each port a new device, which acts as `adapter`."""
    with changed(acts_as=adapter):
        for repair in [remove_device(port) for port in ports]:
            repair()
