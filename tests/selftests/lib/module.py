"""Loads and unloads the guest's SMC module, and scans for what it has leaked."""

import os
import subprocess
import time
from pathlib import Path

MODULE = {"rs": "smc_rs", "c": "smc"}[os.environ["SMC_MODULE"]]
KMEMLEAK = Path("/sys/kernel/debug/kmemleak")
# kmemleak never reports an object younger than this.
KMEMLEAK_MINIMUM_AGE = 5


def succeeds(*command):
    return subprocess.run(command, check=False, stderr=subprocess.DEVNULL).returncode == 0


def is_loaded():
    return Path("/sys/module", MODULE).exists()


def load():
    """Loads the module if an earlier case has failed and left it unloaded."""
    if not is_loaded():
        subprocess.check_call(["smc-load"])


def unload():
    subprocess.check_call(["rmmod", MODULE])
    assert not is_loaded()


def leaks():
    time.sleep(KMEMLEAK_MINIMUM_AGE)
    # An object is reported only once it has stayed unchanged and unreferenced over several scans.
    scans = 1 + int(Path("/sys/module/kmemleak/parameters/min_unref_scans").read_text())
    for _ in range(scans):
        KMEMLEAK.write_text("scan")
    return KMEMLEAK.read_text()
