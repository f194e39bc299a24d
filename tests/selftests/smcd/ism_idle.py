#!/usr/bin/env python3
"""SMC-D link groups that have been idle for minutes. With `--icount`, a sleep is over at once.

It removes the DIBS loopback device, so it needs a boot of its own.
"""

import time

from lib import ism_fabric
from lib.cases import needs
from lib.harness import main
from lib.ism_fabric import (
    SHUTDOWN,
    V1_FAR,
    V1_NEAR,
    V2,
    V2_FAR,
    V2_NEAR,
    VLAN_5,
    VLAN_6,
    connect,
    end_all_groups,
)
from lib.returns import assert_tcp_carries_both_ways
from lib.smc_info import Reason, assert_returned
from lib.sockets import read_exactly, read_to_end

# A group lasts 620 s at most, and the kernel may run a timer an eighth late.
EXPIRED_SECONDS = 700
# An end waits a minute for its peer's last message, and then keeps its DMB for another.
LAST_MESSAGE_SECONDS = 140


def contact(net, cable=VLAN_5):
    connection = connect(net, cable)
    connection.close()
    return connection


def shutdowns():
    signals = V1_NEAR.signals() + V1_FAR.signals()
    return {signal.group for signal in signals if signal.code == SHUTDOWN}


def test_no_length_of_idleness_causes_a_fallback(net):
    end_all_groups()
    contact(net)
    for seconds in (570, 590, 611, 621, 650):
        time.sleep(seconds)
        assert contact(net).accept.first_contact == (seconds > 580), seconds


def test_the_last_group_with_a_peer_signals_its_expiry(net):
    end_all_groups()
    busy, idle = connect(net, VLAN_6), contact(net)
    time.sleep(EXPIRED_SECONDS)
    assert V1_NEAR.vlans() == V1_FAR.vlans() == [6]
    assert not shutdowns() & {idle.accept.group, idle.confirm.group}
    busy.client.sendall(b"alive")
    busy.client.close()
    assert read_to_end(busy.server) == b"alive"
    busy.close()
    time.sleep(EXPIRED_SECONDS)
    assert V1_NEAR.vlans() == V1_FAR.vlans() == []
    assert shutdowns() & {busy.accept.group, busy.confirm.group}


def test_a_server_that_outwaits_its_clients_group_loses_nothing(net):
    end_all_groups()
    held = connect(net, VLAN_5)
    held.client.sendall(b"unread")
    held.client.close()
    time.sleep(EXPIRED_SECONDS + 100)
    assert V1_NEAR.vlans() == []
    assert contact(net).accept.first_contact
    assert read_to_end(held.server) == b"unread"


def test_a_returned_end_that_missed_the_last_message_frees_its_dmb(net):
    end_all_groups()
    connection = connect(net, V2)
    with V2_NEAR.refusing("moves"):
        connection.client.sendall(b"by TCP")
        assert read_exactly(connection.server, 6) == b"by TCP"
        assert_returned(connection.client, Reason.RETURN_LINK_LOST)
        assert_returned(connection.server, Reason.RETURN_BY_PEER)
    time.sleep(LAST_MESSAGE_SECONDS)
    assert V2_NEAR.numbers("dmbs") == V2_FAR.numbers("dmbs") == [0, 0]
    assert_tcp_carries_both_ways(*connection.ends)


if __name__ == "__main__":
    main(globals(), needs=needs(transport="dibs", feature="icount"), setup=ism_fabric.build)
