#!/usr/bin/env python3
"""Ends a run: the module unloads, and kmemleak finds nothing. Needs SMC_RS_KMEMLEAK=1."""

import ordeal
from unload import leaks, unload


def test_unloads_and_nothing_has_leaked(_):
    unload()
    report = leaks()
    assert not report, report


if __name__ == "__main__":
    ordeal.run(ordeal.cases_of(globals()))
