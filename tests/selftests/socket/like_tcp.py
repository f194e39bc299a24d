#!/usr/bin/env python3
"""What a TCP application expects of a stream socket. Every case passes with `--stack tcp`.

The cases are in cases_*.py, by subject.
"""

import importlib
from pathlib import Path

from lib.harness import main

SUBJECTS = [
    vars(importlib.import_module(path.stem))
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
]

if __name__ == "__main__":
    main(*SUBJECTS)
