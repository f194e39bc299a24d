"""Runs one module of CPython's test suite, and records each test's result and transports.

usage: cpython_driver.py MODULE RESULTS PATTERN

Runs in the environment that launcher.py makes. PATTERN picks tests by their ids.
"""

import contextlib
import faulthandler
import gc
import importlib
import itertools
import json
import os
import re
import socket
import sys
import threading
import traceback
import unittest

from test import support

TEST_SECONDS = 120


class Recorder(unittest.TestResult):
    """Writes a line of JSON for each test at once, since a later one may hang."""

    def __init__(self, output):
        super().__init__()
        self.output = output
        self.log = open(os.environ["SMC_RUN_LOG"])
        self.log.seek(0, os.SEEK_END)

    def startTest(self, test):
        super().startTest(test)
        faulthandler.dump_traceback_later(TEST_SECONDS, exit=True)

    def record(self, test, result, detail=""):
        transports = self.log.read().splitlines()
        line = {"id": test.id(), "result": result, "detail": detail, "transports": transports}
        print(json.dumps(line), file=self.output, flush=True)

    def addSuccess(self, test):
        self.record(test, "passed")

    def addSkip(self, test, reason):
        self.record(test, f"skipped: {reason}")

    def addFailure(self, test, err):
        self.record(test, "failed", "".join(traceback.format_exception(*err)))

    addError = addFailure

    def addSubTest(self, test, subtest, err):
        if err:
            self.addFailure(subtest, err)

    def addExpectedFailure(self, test, err):
        self.record(test, "failed as expected")

    def addUnexpectedSuccess(self, test):
        self.record(test, "passed unexpectedly")


def flatten(suite):
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def clean_up_after_the_client(test):
    """A client thread's clean-ups would otherwise close its socket while it is still using it."""
    last, add = contextlib.ExitStack(), test.addCleanup
    add(last.close)

    def add_cleanup(*call, **options):
        is_server = threading.get_ident() == threading.main_thread().ident
        (add if is_server else last.callback)(*call, **options)

    test.addCleanup = add_cleanup


def run_class(tests, output):
    """Runs a class in a process of its own, so that a hang costs only that class."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    unittest.TestSuite(tests).run(Recorder(output))
    os._exit(0)


def main():
    name, results, pattern = sys.argv[1:]
    # No test may use an outside network, or take minutes.
    support.use_resources = []
    support.verbose = 0
    module = importlib.import_module(f"test.{name}")
    if name == "test_selectors":
        # Its socket pairs would be Unix sockets; this makes them as on systems without those.
        module.socketpair = socket._fallback_socketpair
    tests = flatten(unittest.defaultTestLoader.loadTestsFromModule(module))
    chosen = [test for test in tests if re.search(pattern, test.id())]
    for test in chosen:
        if isinstance(test, getattr(module, "ThreadableTest", ())):
            clean_up_after_the_client(test)
    # Many tests collect garbage, and would each go through everything imported so far.
    gc.freeze()
    with open(results, "w") as output:
        ended = [run_class(list(group), output) for _, group in itertools.groupby(chosen, type)]
    sys.exit(0 if all(ended) else 1)


if __name__ == "__main__":
    main()
