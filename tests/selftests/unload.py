#!/usr/bin/env python3
"""Loading and unloading the module. Needs the debug kernel and SMC_RS_KMEMLEAK=1."""

import os
import re
import subprocess
import time
from pathlib import Path

from carrier import assert_carried_by
from churn import churn
from harness import Net, main
from pnet_table import add
from probes import fill, listed_sockets
from streams import exchange
from sysctls import changed, new_namespace, read

MODULE = {"rs": "smc_rs", "c": "smc"}[os.environ["SMC_MODULE"]]
TRANSPORT = "r" if os.environ["SMC_TRANSPORT"] == "r" else "d"
KMEMLEAK = Path("/sys/kernel/debug/kmemleak")
# kmemleak never reports an object younger than this.
KMEMLEAK_MINIMUM_AGE = 5

# The server's reset would tell the client too, though only when that next looks.
DROP_CONFIRM = """table confirm { chain input {
    type filter hook input priority 0
    tcp dport %d @ih,0,40 0xe2d4c3c403 drop
    tcp flags rst drop
}; }"""


def succeeds(*command):
    return subprocess.run(command, check=False, stderr=subprocess.DEVNULL).returncode == 0


def is_loaded():
    return Path("/sys/module", MODULE).exists()


def load():
    """Each case starts with this, so that one failure doesn't fail the rest."""
    if not is_loaded():
        subprocess.check_call(["smc-load"])


def unload():
    subprocess.check_call(["rmmod", MODULE])
    assert not is_loaded()


def carry_traffic_and_close(net):
    with net.listener() as listener:
        ends = [end for _ in range(3) for end in net.pair(listener)]
    exchange(ends, 200_003)
    for sock in ends:
        assert_carried_by(sock, TRANSPORT)
    for sock in ends:
        sock.close()


def leaks():
    time.sleep(KMEMLEAK_MINIMUM_AGE)
    # An object is reported only once it has stayed unchanged and unreferenced over several scans.
    scans = 1 + int(Path("/sys/module/kmemleak/parameters/min_unref_scans").read_text())
    for _ in range(scans):
        KMEMLEAK.write_text("scan")
    return KMEMLEAK.read_text()


def test_rmmod_is_refused_while_a_new_socket_is_open(net):
    load()
    with net.new():
        assert not succeeds("rmmod", MODULE) and is_loaded()
    unload()


def test_rmmod_is_refused_while_only_an_accepted_socket_is_open(net):
    load()
    with net.listener() as listener:
        client, server = net.pair(listener)
    assert_carried_by(server, TRANSPORT)
    client.sendall(b"kept")
    client.close()
    assert not succeeds("rmmod", MODULE) and is_loaded()
    assert server.recv(4) == b"kept"
    server.close()
    unload()


def test_rmmod_after_traffic_leaves_nothing_behind(net):
    load()
    churn(net)
    add("KEPT", "lo", "rxe0")
    with new_namespace():
        add("LEFT", "lo")
    carry_traffic_and_close(net)
    unload()
    resources = subprocess.check_output(["rdma", "resource", "show", "qp"], text=True)
    assert " type RC " not in resources, resources
    report = leaks()
    assert not report, report


def test_rmmod_ends_a_closed_writer_whose_server_never_heard_its_confirm(net):
    """Only the client's end is open, so no CDC message tells it that the other has gone."""
    for order in (list, reversed):
        load()
        listener, client = Net("on_lo", net.host).listener(), net.new()
        port = listener.getsockname()[1]
        subprocess.run(["nft", "-f", "-"], input=DROP_CONFIRM % port, text=True, check=True)
        client.connect(listener.getsockname())
        assert_carried_by(client, TRANSPORT)
        fill(client)
        ports = client.getsockname()[1], port
        for sock in order([client, listener]):
            sock.close()
        unload()
        assert ports not in listed_sockets()
        subprocess.check_call(["nft", "delete", "table", "confirm"])


def test_works_again_after_a_reload(net):
    load()
    carry_traffic_and_close(net)
    unload()
    load()
    carry_traffic_and_close(net)


def test_c_module_cannot_be_loaded_beside_it_and_spoils_nothing(net):
    load()
    with changed(rmem=100_000):
        assert not succeeds("insmod", os.environ["SMC_C_KO"])
        assert read("rmem") == 100_000
    carry_traffic_and_close(net)


def test_insmod_beside_the_c_module_fails_and_says_so(net):
    if is_loaded():
        unload()
    subprocess.check_call(["insmod", os.environ["SMC_C_KO"]])
    log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    os.lseek(log, 0, os.SEEK_END)
    try:
        assert not succeeds("insmod", os.environ["SMC_RS_KO"])
        # Reading past the last record raises, and so fails the case.
        while not re.search(rb"smc_rs.*C module", os.read(log, 8192)):
            pass
    finally:
        subprocess.check_call(["rmmod", "smc"])
    load()
    carry_traffic_and_close(net)


if __name__ == "__main__":
    main(globals())
