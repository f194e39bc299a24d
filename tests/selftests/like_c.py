#!/usr/bin/env python3
"""Makes the same requests of smc_rs and of the C module, and compares what they answer.

A scenario yields what it sees, without whatever may differ between two boots. It ends with the
C module loaded, so it must be last in its boot.
"""

import argparse
import os
import pickle
import subprocess
import tempfile
from itertools import zip_longest
from pathlib import Path

import scenarios_general
import scenarios_pnet
import scenarios_sockets
import scenarios_sysctls
import sysctls
from eid_table import ADD, entry, request
from general_family import DISABLE_SEID
from harness import Net, add_name_options, errno_of, is_chosen, passes, report
from outcome import FIXED_RINGS

# On soft-RoCE the C module takes the first GID of lo, whatever the connection's address is.
HOST = "127.0.0.1"
SUBJECTS = [scenarios_general, scenarios_sockets, scenarios_pnet, scenarios_sysctls]


def transcript(scenario):
    """What it yields, in a process of its own; or None if it fails."""
    with tempfile.TemporaryFile(buffering=0) as file:
        net = Net("af_smc", HOST)
        if not passes(lambda net: pickle.dump(list(scenario(net)), file), net):
            return None
        file.seek(0)
        return pickle.load(file)


def transcripts(scenarios):
    # Both then agree on the user EID: here the C module has no system EID.
    errno_of(request, ADD, entry(b"SMC-RS-LAB"))
    errno_of(request, DISABLE_SEID)
    return [transcript(scenario) for scenario in scenarios]


def load_c_module():
    core = Path(os.environ["SMC_C_KO"])
    subprocess.check_call(["rmmod", "smc_rs"])
    for module in (core, core.with_name("smc_diag.ko")):
        subprocess.check_call(["insmod", module])
    os.environ["SMC_MODULE"] = "c"


def agree(ours, theirs):
    for step, (one, other) in enumerate(zip_longest(ours or [], theirs or [])):
        if one != other:
            print(f"# step {step}\n#   smc_rs: {one}\n#   C:      {other}")
    return bool(ours) and ours == theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_name_options(parser)
    args = parser.parse_args()
    scenarios = {
        name.removeprefix("scenario_"): scenario
        for subject in SUBJECTS
        for name, scenario in vars(subject).items()
        if name.startswith("scenario_") and is_chosen(name, args)
    }
    # Earlier programs leave link groups behind.
    subprocess.check_call("rmmod smc_rs && smc-load", shell=True)
    # The C module's rings keep their size.
    sysctls.write("ece_mask", FIXED_RINGS)
    ours = transcripts(scenarios.values())
    load_c_module()
    theirs = transcripts(scenarios.values())
    report(zip(scenarios, map(agree, ours, theirs), strict=True))


if __name__ == "__main__":
    main()
