#!/usr/bin/env python3
"""A live connection returns to TCP, and its programs notice nothing.

The cases are in returning_*.py, by subject. They pass with `--stack tcp`, where nothing returns,
except for those that need another stack. With FAKE_ISM=1 it removes the DIBS loopback device, and
so needs a boot of its own.
"""

import os

import returning_bytes
import returning_calls
import returning_closes
import returning_memory
import returning_options
from lib.dibs import use_only_ism
from lib.harness import main

SUBJECTS = [
    returning_memory,
    returning_calls,
    returning_bytes,
    returning_closes,
    returning_options,
]

if __name__ == "__main__":
    main(*map(vars, SUBJECTS), setup=use_only_ism if os.environ.get("FAKE_ISM") == "1" else None)
