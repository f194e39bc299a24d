#!/usr/bin/env python3
"""CPython's socket, selectors and asyncio tests give the same results on SMC as on TCP.

Each module runs on TCP, and with SMC sockets in place of its TCP sockets. Every test must end
the same way, skips included, and every connection that it accepts must be on the right transport.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from lib import launcher
from lib.cases import needs, variants
from lib.harness import OPTIONS, main, run_each_without_limit
from lib.ktap import comment
from lib.streams import at_once

NOT_UNIX = r"^(?!.*unix)"
# One selector test, written for a Unix socket pair, needs bytes to arrive before `send` returns.
# No network adapter does that.
IS_RDMA = os.environ["SMC_TRANSPORT"] == "r"
# The modules that open TCP sockets, and a pattern for their tests that do.
MODULES = {
    "test_socket": r"TCP|FileObject|NetworkConnection|BufferIO|ContextManagers|Inheritance"
    r"|NonblockConstant|Sendfile|CreateServer|InterruptedSend|PurePythonSocketPair",
    "test_selectors": r"^(?!.*test_select_read_write)" if IS_RDMA else r"",
    "test_asyncio.test_buffered_proto": r"",
    "test_asyncio.test_events": r"EventLoopTests\.test_(?!.*(subprocess|pipe|pty|unix|signal))",
    "test_asyncio.test_sendfile": r"",
    "test_asyncio.test_server": NOT_UNIX,
    "test_asyncio.test_sock_lowlevel": NOT_UNIX,
    "test_asyncio.test_ssl": r"",
    "test_asyncio.test_sslproto": r"",
    "test_asyncio.test_streams": NOT_UNIX,
}
DRIVER = Path(__file__).with_name("cpython_driver.py")


def run(module, pattern, stack):
    """Returns whether the module ran to its end, and its tests by id."""
    with tempfile.TemporaryDirectory() as directory:
        results = Path(directory, "results")
        results.touch()
        driver = subprocess.run(
            [*launcher.prefix(stack), sys.executable, DRIVER, module, results, pattern],
            env=launcher.environment(stack, Path(directory, "transports")),
            cwd=directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        tests = {}
        for test in map(json.loads, results.read_text().splitlines()):
            # A test that fails in its clean-up is recorded again.
            test["transports"] += tests.get(test["id"], {}).get("transports", [])
            tests[test["id"]] = test
    if driver.returncode:
        comment(f"{module} did not finish on {stack}:\n{driver.stdout[-3000:]}")
    return driver.returncode == 0, tests


def differences(on_tcp, on_stack, transport):
    absent = {"result": "is missing", "detail": "", "transports": []}
    for name in sorted(on_tcp.keys() | on_stack.keys()):
        expected, found = on_tcp.get(name, absent), on_stack.get(name, absent)
        if found["result"] != expected["result"]:
            details = found["detail"] or expected["detail"]
            yield f"{name} {found['result']}, but on TCP {expected['result']}\n{details}"
        elif strays := set(found["transports"]) - {transport}:
            yield f"{name} ran over {', '.join(strays)}"


def agrees(module, pattern, stack):
    # Side by side, because the tests spend much of their time asleep.
    runs = at_once([partial(run, module, pattern, one) for one in ("tcp", stack)])
    (tcp_ended, on_tcp), (ended, on_stack) = runs
    transport = launcher.logged_name(stack)
    problems = list(differences(on_tcp, on_stack, transport))
    carried = sum(
        test["transports"].count(transport)
        for test in on_stack.values()
        if test["result"] == "passed"
    )
    counts = Counter(test["result"].partition(":")[0] for test in on_stack.values())
    summary = ", ".join(f"{result}: {count}" for result, count in sorted(counts.items()))
    comment("\n".join([*problems, f"{summary}; connections over {transport}: {carried}"]))
    return tcp_ended and ended and carried > 0 and not problems


@variants({module: (module,) for module in MODULES})
def test_same_results(net, module):
    assert agrees(module, OPTIONS.tests or MODULES[module], net.stack)


def add_options(parser):
    parser.set_defaults(stack="ipproto")
    parser.add_argument("--tests", help="a pattern for test ids, in place of the built-in ones")


if __name__ == "__main__":
    main(
        globals(),
        needs=needs(stack=launcher.STACKS),
        add_options=add_options,
        run=run_each_without_limit,
    )
