#!/usr/bin/env python3
"""Ends a run: the module unloads, and kmemleak finds nothing. Needs SMC_RS_KMEMLEAK=1."""

from lib import torture
from lib.cases import needs
from lib.harness import main
from lib.module import leaks, unload


def test_unloads_and_nothing_has_leaked(_):
    unload()
    report = leaks()
    assert not report, report


if __name__ == "__main__":
    main(globals(), needs=needs(kernel="debug"), run=torture.run_each)
