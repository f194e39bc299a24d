#!/usr/bin/env python3
"""Go's own `net` and `net/http` tests end the same way under `smcctl enable` as on TCP.

Needs the extra `go_tests`. Each run has a network namespace with nothing but its loopback.
"""

import os
import re
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path

from lib.cases import variants
from lib.go_sources import local_tests, users_of
from lib.harness import OPTIONS, main, run_each_without_limit
from lib.ktap import comment
from lib.smcctl import listing, smcctl
from lib.sockets import Net
from lib.streams import at_once
from lib.testbed import Namespace

BUILT = Path(os.environ["SMC_GO_TESTS"])
PACKAGES = ("net", "net/http")
RESULT = re.compile(r"^ *--- (PASS|FAIL|SKIP): (\S+)", re.MULTILINE)
# A subtest may have an address with a random port in its name.
PORT = re.compile(r":\d{5}\b")
# A listener that serves SMC need not serve MPTCP too.
MAY_DIFFER = "TestMultiPathTCP"
# The first needs more than a guest's /tmp. The others only run Go's compiler, for many minutes.
LEFT_OUT = {
    "TestSendfileWithLargeFile",
    "TestCmdGoNoHTTPServer",
    "TestOmitHTTP2",
    "TestOmitHTTP2Vet",
}


def run_process(package, tests):
    program = BUILT / f"{Path(package).name}.test"
    options = ["-test.v", "-test.timeout=30m", f"-test.run=^({'|'.join(tests)})$"]
    if package == "net":
        options.append("-ipv4=false")
    return subprocess.run(
        [program, *options],
        cwd=BUILT / "src" / package,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ).stdout


def run(package, tests, is_enabled):
    """Runs a package's tests, and returns each process's output and the namespace's statistics."""
    # Go 1.24 pools HTTP/2's channels, and panics if a synctest bubble's reaches another test.
    alone = users_of(BUILT / "src" / package, "runSynctest")
    batches = [[name for name in tests if name not in alone]]
    batches += [[name] for name in tests if name in alone]
    with Namespace(Net("tcp", "127.0.0.1")):
        if is_enabled:
            smcctl("enable")
        return [run_process(package, batch) for batch in batches], listing("stats")


def results(output):
    return {PORT.sub(":PORT", name): result for result, name in RESULT.findall(output)}


def messages(output, name):
    """Returns what one test has logged."""
    pattern = rf"^=== \w+ +{re.escape(name)}\n((?:    (?!.*--- ).*\n)+)"
    return "".join(re.findall(pattern, output, re.MULTILINE))[-1500:]


def ran_to_its_end(output):
    if re.search(r"^(PASS|FAIL)$", output, re.MULTILINE):
        return True
    comment(output[max(output.find("\npanic: "), 0) :][:5000] + output[-1000:])
    return False


def agrees(package, pattern):
    tests = local_tests(BUILT / "src" / package)
    tests = [name for name in tests if name not in LEFT_OUT and re.search(pattern, name)]
    # Side by side, because the tests spend much of their time asleep.
    runs = at_once([partial(run, package, tests, is_enabled) for is_enabled in (False, True)])
    (tcp_outputs, tcp_stats), (outputs, stats) = runs
    tcp_output, output = "".join(tcp_outputs), "".join(outputs)
    expected, found = results(tcp_output), results(output)
    names = (name for name in expected | found if not name.startswith(MAY_DIFFER))
    differing = [name for name in names if expected.get(name) != found.get(name)]
    for name in differing:
        comment(f"{name}: {found.get(name)}, but on TCP {expected.get(name)}")
        comment(messages(output, name) + messages(tcp_output, name))

    on_tcp, carried = (it["transports"]["SMC-D"]["client_connections"] for it in (tcp_stats, stats))
    fallbacks = {f"{one['text']} ({one['role']})": one["count"] for one in stats["fallbacks"]}
    comment(f"{dict(Counter(found.values()))}; on SMC-D: {carried}; fallbacks: {fallbacks}")
    comment(f"failed on TCP: {[name for name, it in expected.items() if it == 'FAIL']}")
    is_on_smc = not on_tcp and carried > 10 * sum(fallbacks.values())
    have_ended = all(map(ran_to_its_end, tcp_outputs + outputs))
    return have_ended and is_on_smc and not differing


@variants({package: (package,) for package in PACKAGES})
def test_same_results(_, package):
    assert agrees(package, OPTIONS.tests)


def add_options(parser):
    parser.add_argument("--tests", default="", help="a pattern for the tests' names")


if __name__ == "__main__":
    main(globals(), add_options=add_options, run=run_each_without_limit)
