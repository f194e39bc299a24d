"""The tracepoints in events/smc."""

import contextlib
import re
import subprocess
from pathlib import Path

ROOT = Path("/sys/kernel/tracing")
EVENTS = ROOT / "events/smc"


def mount():
    if not (ROOT / "trace").exists():
        subprocess.check_call(["mount", "-t", "tracefs", "tracefs", ROOT])


@contextlib.contextmanager
def traced():
    """Gives a list, which afterwards has the name and the fields of each event."""
    mount()
    (ROOT / "trace").write_text("")
    (EVENTS / "enable").write_text("1")
    events = []
    try:
        yield events
    finally:
        (EVENTS / "enable").write_text("0")
    for name, fields in re.findall(r": (smc\w+): (.*)", (ROOT / "trace").read_text()):
        events.append((name, dict(field.split("=") for field in fields.split())))
