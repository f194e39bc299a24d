"""One running guest: its QEMU process and what it has said so far.

The guest's init reports in the command's own output, after a marker that no command can guess.
So when its exit code arrives, everything that it printed has arrived too.
"""

import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from lab import qemu
from lab.common import SOURCES
from lab.guest_setup import Setup

END_OF_LOG = b"lab: the command has ended"
# QEMU turns Ctrl-A b into a serial break; the letter after a break is a SysRq key.
SYSRQ = b"\x01b"


class Guest:
    def __init__(self, setup: Setup, machine: qemu.Machine, cleanup: ExitStack) -> None:
        self.setup, self.machine, self.cleanup = setup, machine, cleanup
        self.whole_lines = False
        self.name = f"the {setup.role or 'guest'}"
        self.ready = self.stopped = False
        self.exit_code: int | None = None
        self.console_bytes = bytearray()
        self.unprinted = b""
        token = secrets.token_hex(8)
        self.marker = b"\0" + token.encode()
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="guest-")))
        # For a guest's other users. Only this run can see the directory above.
        self.directory.chmod(0o755)
        setup.write(self.directory, token)

    def start(self, cables: list[socket.socket]) -> None:
        ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        self.console, self.output, self.input = ours
        command = self.machine.command(SOURCES / "guest/init")
        command += qemu.channels(*(end.fileno() for end in theirs))
        command += qemu.directory("lab", self.directory, writable=False)
        for tag, mount in self.setup.mounts.items():
            command += qemu.directory(tag, mount.path, writable=mount.writable)
        for index, cable in enumerate(cables):
            command += qemu.network_card(index, cable.fileno(), self.setup.addresses[index])
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=[end.fileno() for end in (*theirs, *cables)],
            process_group=0,
        )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        for end in (*theirs, *cables):
            end.close()

    @property
    def log(self) -> str:
        return self.console_bytes.decode(errors="replace").replace("\r", "")

    @property
    def finished(self) -> bool:
        return self.exit_code is not None and END_OF_LOG in self.console_bytes

    def readers(self) -> dict[socket.socket, Callable[[bytes], None]]:
        return {self.console: self.take_console, self.output: self.take_output}

    def release_command(self) -> None:
        self.input.sendall(b"\n")

    def press_sysrq(self, key: bytes) -> None:
        with suppress(OSError):
            self.console.sendall(SYSRQ + key)

    def take_console(self, data: bytes) -> None:
        self.console_bytes += data
        self.stopped |= not data

    def take_output(self, data: bytes) -> None:
        self.unprinted += data
        while True:
            before, _, after = self.unprinted.partition(self.marker)
            report, complete, rest = after.partition(b"\n")
            if not complete:
                break
            self.unprinted = rest
            emit(before)
            if report == b"ready":
                self.ready = True
            else:
                self.exit_code = int(report)
        self.print_up_to(self.printable_length())

    def printable_length(self) -> int:
        """Holds back what may be the start of a report, and half lines if two guests print."""
        if self.whole_lines:
            return self.unprinted.rfind(b"\n") + 1
        start = self.unprinted.rfind(b"\0")
        if start >= 0 and self.marker.startswith(self.unprinted[start:][: len(self.marker)]):
            return start
        return len(self.unprinted)

    def print_up_to(self, length: int) -> None:
        emit(self.unprinted[:length])
        self.unprinted = self.unprinted[length:]


def emit(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
