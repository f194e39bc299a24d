"""Calls that sleep in the kernel while a case goes on."""

import signal
import socket
import threading
from concurrent.futures import Future
from pathlib import Path

from lib.sockets import errno_of
from lib.syscalls import SYSCALLS
from lib.utils import TIMEOUT, eventually

SYS_FUTEX = str(SYSCALLS["futex"])


class Blocked:
    """Starts a call in a thread, and returns once that call sleeps."""

    def __init__(self, call, *args):
        self.outcome = Future()
        self.thread = threading.Thread(target=self.run, args=(call, args), daemon=True)
        self.thread.start()
        self.await_sleep()

    def run(self, call, args):
        try:
            self.outcome.set_result(call(*args))
        except Exception as error:
            self.outcome.set_exception(error)

    def await_sleep(self):
        eventually(lambda: self.outcome.done() or self.sleeps())
        assert not self.outcome.done(), f"the call did not block: {self.result()!r:.60}"

    def sleeps(self):
        task = Path(f"/proc/self/task/{self.thread.native_id}")
        try:
            before = (task / "syscall").read_text()
            interruptible = (task / "stat").read_text().rpartition(") ")[2].startswith("S")
            after = (task / "syscall").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return False
        # A thread that waits for the interpreter's lock sleeps too, on a futex.
        return interruptible and before == after and before.split()[0] not in ("running", SYS_FUTEX)

    def interrupt(self, *, restart):
        """Runs a signal handler in the sleeping thread, with or without SA_RESTART."""
        handled, handler = socket.socketpair()
        handler.setblocking(False)
        signal.set_wakeup_fd(handler.fileno())
        signal.signal(signal.SIGUSR1, lambda *_: None)
        signal.siginterrupt(signal.SIGUSR1, not restart)
        signal.pthread_kill(self.thread.ident, signal.SIGUSR1)
        assert handled.recv(1) == bytes([signal.SIGUSR1])
        signal.set_wakeup_fd(-1)

    def result(self):
        return self.outcome.result(TIMEOUT)

    def errno(self):
        self.outcome.exception(TIMEOUT)
        return errno_of(self.result)
