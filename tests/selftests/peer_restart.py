#!/usr/bin/env python3
"""A peer that loses power under load. Runs in both guests, under `scripts/vm --peer`.

A guest that stops would end the run. So the victim's cards fall silent, and behind them it loses
its sockets, its RDMA devices and its module, and with that its name.
"""

import subprocess
import time

import ordeal
from failover import PORTS, founded
from links import drop_everything, links, remove_device, shaped
from load import Load
from meeting import IS_SERVER, Meeting
from ordeal import PATIENCE, chance
from probes import abort, eventually
from verdict import LEFTOVERS


def restart(meeting, load):
    for cure in [remove_device(port) for port in PORTS]:
        cure()
    load.errors(PATIENCE)
    for stream in load.streams:
        abort(stream.sock)
    if IS_SERVER:
        meeting.listener.close()
    subprocess.check_call("rmmod smc_rs && smc-load", shell=True)


def assert_told(load):
    """The streams never ended, so neither may seem to."""
    for writer, reader in load.errors(PATIENCE):
        assert reader or writer not in LEFTOVERS
        if not reader:
            print("# the error went to the writer alone", flush=True)
    for stream in load.streams:
        stream.sock.close()


@shaped(PORTS)
def lose_power(net, port, *, server_dies, stays_off):
    meeting = Meeting(net, port)
    load = Load(founded(meeting) + meeting.connect(1), pause=0.01)
    load.await_progress()
    meeting.swap()
    if server_dies == IS_SERVER:
        time.sleep(chance(port).random())
        cures = [drop_everything(port) for port in PORTS]
        restart(meeting, load)
        # Longer than the last link's limit, so the other guest must notice by itself.
        time.sleep(20 * stays_off)
        for cure in cures:
            cure()
    elif stays_off:
        assert_told(load)
        assert not links()
    if IS_SERVER:
        meeting.listener.close()
    meeting.swap()
    # Unless the victim stayed off, the survivor still has its group with the former peer.
    again = Meeting(net, port + 5)
    socks = again.connect(2)
    again.stream(socks)
    if server_dies != IS_SERVER and not stays_off:
        assert_told(load)
    again.close(socks)
    eventually(lambda: len(links()), 2, PATIENCE)
    again.swap()


def test_server_reboots(net):
    lose_power(net, 7300, server_dies=True, stays_off=False)


def test_client_reboots(net):
    lose_power(net, 7310, server_dies=False, stays_off=False)


def test_server_stays_off(net):
    lose_power(net, 7320, server_dies=True, stays_off=True)


def test_client_stays_off(net):
    lose_power(net, 7330, server_dies=False, stays_off=True)


if __name__ == "__main__":
    ordeal.run(ordeal.cases_of(globals()))
