"""Memory cgroups to make sockets in."""

import contextlib
import os
import subprocess
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


class Cgroup:
    def __init__(self, name):
        if not (ROOT / "cgroup.procs").exists():
            subprocess.check_call(["mount", "-t", "cgroup2", "none", ROOT])
        (ROOT / "cgroup.subtree_control").write_text("+memory")
        self.path = ROOT / f"{name}-{os.getpid()}"
        self.path.mkdir()

    @contextlib.contextmanager
    def joined(self):
        (self.path / "cgroup.procs").write_text("0")
        try:
            yield
        finally:
            (ROOT / "cgroup.procs").write_text("0")

    def used(self):
        return int((self.path / "memory.current").read_text())

    def limit(self, size):
        (self.path / "memory.max").write_text(str(size))

    def events(self):
        lines = (self.path / "memory.events").read_text().splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}
