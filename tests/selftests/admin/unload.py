#!/usr/bin/env python3
"""Loading and unloading the module. The scan for leaks needs SMC_RS_KMEMLEAK=1."""

import os
import re
import subprocess

from lib.cases import BUILT, needs
from lib.churn import churn
from lib.harness import main
from lib.module import (
    MODULE,
    is_loaded,
    leaks,
    load,
    succeeds,
    unload,
)
from lib.pnet_table import add
from lib.sockets import Net
from lib.streams import exchange
from lib.sysctls import changed, new_namespace, read
from lib.transport import assert_carried_by
from lib.utils import await_acknowledgements, fill, listed_sockets

TRANSPORT = "r" if os.environ["SMC_TRANSPORT"] == "r" else "d"

# The server's reset would tell the client too, though only when that next looks.
DROP_CONFIRM = """table confirm { chain input {
    type filter hook input priority 0
    tcp dport %d @ih,0,40 0xe2d4c3c403 drop
    tcp flags rst drop
}; }"""


def carry_traffic_and_close(net):
    with net.listener() as listener:
        ends = [end for _ in range(3) for end in net.pair(listener)]
    exchange(ends, 200_003)
    for sock in ends:
        assert_carried_by(sock, TRANSPORT)
    # A socket that is closed with unacknowledged bytes keeps the module loaded for a moment.
    await_acknowledgements(*ends)
    for sock in ends:
        sock.close()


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
    await_acknowledgements(client)
    client.close()
    assert not succeeds("rmmod", MODULE) and is_loaded()
    assert server.recv(4) == b"kept"
    server.close()
    unload()


@needs(kernel="debug")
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


@needs(transport="d")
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


@needs(kernel=BUILT)
def test_c_module_cannot_be_loaded_beside_it_and_spoils_nothing(net):
    load()
    with changed(rmem=100_000):
        assert not succeeds("insmod", os.environ["SMC_C_KO"])
        assert read("rmem") == 100_000
    carry_traffic_and_close(net)


@needs(kernel=BUILT)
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
