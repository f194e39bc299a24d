#!/usr/bin/env python3
"""Makes the same requests of smc_rs and of the C module, and compares what they answer.

A scenario yields what it sees, without whatever may differ between two boots. It ends with the
C module loaded, so it must be last in its boot.
"""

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
from lib import sysctls
from lib.cases import BUILT, needs
from lib.eid_table import ADD, entry, request
from lib.harness import main, passes
from lib.smc_info import FIXED_RINGS
from lib.smc_netlink import DISABLE_SEID
from lib.sockets import Net, errno_of

# On soft-RoCE the C module takes the first GID of lo, whatever the connection's address is.
HOST = "127.0.0.1"
SUBJECTS = [scenarios_general, scenarios_sockets, scenarios_pnet, scenarios_sysctls]


def transcript(scenario):
    """Runs a scenario in a process of its own. Returns what it yields, or None if it fails."""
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


def compare(plan):
    """Runs every scenario on smc_rs, and then on the C module."""
    scenarios = [entry.case for entry in plan]
    # Earlier programs leave link groups behind.
    subprocess.check_call("rmmod smc_rs && smc-load", shell=True)
    # The C module's rings keep their size.
    sysctls.write("ece_mask", FIXED_RINGS)
    ours = transcripts(scenarios)
    load_c_module()
    return map(agree, ours, transcripts(scenarios))


if __name__ == "__main__":
    main(*map(vars, SUBJECTS), needs=needs(kernel=BUILT, module="rs"), run=compare)
