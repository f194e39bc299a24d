#!/usr/bin/env python3
"""A peer that loses power under load. Runs in both guests, under `scripts/vm --peer`.

A guest that stops would end the run. So the victim's cards fall silent, and behind them it loses
its sockets, its RDMA devices and its module, and with that its name.
"""

import socket
import subprocess
import time

from lib import sysctls, torture
from lib.cases import needs, variants
from lib.harness import main
from lib.integrity import SECONDARY_ERRORS
from lib.links import drop_everything, links, remove_device, shaped
from lib.peer_guest import IS_SERVER, Session, reload_module
from lib.smc_info import NO_RETURN
from lib.torture import TIMEOUT, seeded_rng
from lib.traffic import Load
from lib.two_links import PORTS, create_group
from lib.utils import abort, eventually

MASKS = variants({"with_return": (0xFFFF,), "without_return": (NO_RETURN,)})


def restart(session, load):
    for repair in [remove_device(port) for port in PORTS]:
        repair()
    # A connection that is returning to TCP would wait for minutes.
    for stream in load.streams:
        stream.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000)
    load.errors(TIMEOUT)
    for stream in load.streams:
        abort(stream.sock)
    if IS_SERVER:
        session.listener.close()
    subprocess.check_call("rmmod smc_rs && smc-load", shell=True)


def assert_told(load):
    """Asserts that each stream ends in an error, since neither was closed."""
    for writer, reader in load.errors(TIMEOUT):
        assert reader or writer not in SECONDARY_ERRORS
        if not reader:
            print("# the error went to the writer alone", flush=True)
    for stream in load.streams:
        stream.sock.close()


@shaped(PORTS)
def lose_power(net, port, ece_mask, *, server_dies, stays_off):
    """A connection that can return to TCP lives until the restarted peer resets it."""
    reload_module(port + 9)
    with sysctls.changed(ece_mask=ece_mask):
        session = Session(net, port)
        load = Load(create_group(session) + session.connect(1), pause=0.01)
    ends_by_itself = stays_off and ece_mask == NO_RETURN
    load.await_progress()
    session.swap()
    if server_dies == IS_SERVER:
        time.sleep(seeded_rng(port).random())
        repairs = [drop_everything(port) for port in PORTS]
        restart(session, load)
        # Longer than the last link's limit, so the other guest must notice by itself.
        time.sleep(20 * stays_off)
        for repair in repairs:
            repair()
    elif ends_by_itself:
        assert_told(load)
        assert not links()
    elif stays_off:
        eventually(links, [], TIMEOUT)
    if IS_SERVER:
        session.listener.close()
    session.swap()
    # Unless the victim stayed off, the survivor still has its group with the former peer.
    again = Session(net, port + 5)
    socks = again.connect(2)
    again.stream(socks)
    if server_dies != IS_SERVER and not ends_by_itself:
        assert_told(load)
    again.close(socks)
    eventually(lambda: len(links()), 2, TIMEOUT)
    again.swap()


@MASKS
def test_server_reboots(net, ece_mask):
    lose_power(net, 7300, ece_mask, server_dies=True, stays_off=False)


@MASKS
def test_client_reboots(net, ece_mask):
    lose_power(net, 7310, ece_mask, server_dies=False, stays_off=False)


@MASKS
def test_server_stays_off(net, ece_mask):
    lose_power(net, 7320, ece_mask, server_dies=True, stays_off=True)


@MASKS
def test_client_stays_off(net, ece_mask):
    lose_power(net, 7330, ece_mask, server_dies=False, stays_off=True)


if __name__ == "__main__":
    main(globals(), needs=needs(feature="peer"), run=torture.run_each)
