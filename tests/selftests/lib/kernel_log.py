"""What the module has logged."""

import os
import select
import subprocess
from pathlib import Path

from lib.mock_peer import SLACK_SECONDS
from lib.sockets import ready


class KernelLog:
    """The lines logged from now on, with no limit on their rate."""

    def __init__(self):
        Path("/proc/sys/net/core/message_cost").write_text("0")
        self.fd = os.open("/dev/kmsg", os.O_RDONLY)
        os.lseek(self.fd, 0, os.SEEK_END)

    def expect(self, text):
        """Returns the next line that has `text`."""
        while ready(self.fd, select.POLLIN, SLACK_SECONDS):
            if text in (line := os.read(self.fd, 8192).decode()):
                return line
        raise AssertionError(f"the kernel did not log {text!r}")


def print_last_lines():
    """Prints the module's last log lines, which say why links and connections have ended."""
    lines = subprocess.check_output(["dmesg"], text=True).splitlines()
    for line in [line for line in lines if "smc_rs: " in line][-20:]:
        print(f"# {line}", flush=True)
