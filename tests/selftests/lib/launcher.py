"""Runs unchanged programs on a stack, and tells what carried their connections."""

import os
import shutil
from pathlib import Path

from lib.sockets import smc_transport

STACKS = ("tcp", "af_smc", "ipproto")


def prefix(stack):
    """Returns the words that go before the program's own command line."""
    return ["smcctl", "run"] if stack == "ipproto" else []


def environment(stack, log):
    """Returns an environment with smc-preload.so. Any user can write to its log."""
    assert stack in STACKS, f"programs can't run on the stack {stack}"
    Path(log).touch()
    Path(log).chmod(0o666)
    variables = {"LD_PRELOAD": shutil.which("smc-preload.so"), "SMC_RUN_LOG": str(log)}
    return os.environ | variables | ({"SMC_RUN_AF_SMC": "1"} if stack == "af_smc" else {})


def logged_name(stack):
    """Returns the transport's name that must be logged for each accepted connection."""
    return "TCP" if stack == "tcp" else f"SMC-{smc_transport().upper()}"
