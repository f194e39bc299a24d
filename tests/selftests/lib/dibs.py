"""Takes the DIBS loopback device away, or makes its allocations fail."""

import contextlib
import os
import subprocess
from pathlib import Path

from lib.kernel_symbols import code_of

FAULTS = Path("/sys/kernel/debug/fail_page_alloc")


def remove_every_device():
    subprocess.check_call(["insmod", f"{os.environ['SMC_TEST_MODULES']}/remove_dibs_loopback.ko"])
    assert not os.listdir("/sys/class/dibs") and not os.listdir("/sys/class/infiniband")


def use_only_ism():
    """Puts one fake ISM device in the loopback device's place."""
    remove_every_device()
    subprocess.check_call(["insmod", f"{os.environ['SMC_TEST_MODULES']}/fake_ism.ko"])
    subprocess.check_call(["smcctl", "ueid", "add", "FAKE-ISM"])
    assert os.listdir("/sys/class/dibs") == ["ism0"]


def find_dmb_allocator():
    """Call this before a handshake begins, as the first search would use up its time limit."""
    return code_of("dibs_lo_register_dmb")


@contextlib.contextmanager
def no_pages_for_dmbs():
    start, end = find_dmb_allocator()
    settings = {
        "require-start": hex(start),
        "require-end": hex(end),
        "ignore-gfp-wait": "N",
        "verbose": "0",
        "times": "-1",
        "probability": "100",
    }
    for name, value in settings.items():
        (FAULTS / name).write_text(value)
    try:
        yield
    finally:
        (FAULTS / "probability").write_text("0")
