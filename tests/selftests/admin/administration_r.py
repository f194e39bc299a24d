#!/usr/bin/env python3
"""The settings that concern SMC-R alone, and the trace of a lost link."""

import os
import time
from pathlib import Path

from lib import pnet_table, sysctls
from lib.cases import needs
from lib.harness import main
from lib.link_groups import end_groups, new_groups_with
from lib.links import ACTIVE, LINK_STATE
from lib.netlink import number
from lib.smc_info import FIXED_RINGS, Mode, connected, info
from lib.smc_netlink import R_GROUPS, R_LINKS, growth, nests, statistics
from lib.sockets import read_exactly
from lib.streams import exchange
from lib.sysctls import ip
from lib.tracing import traced
from lib.utils import eventually

GROUP_ID, CONNECTIONS, VERSION_2, BUFFER_TYPE = 1, 6, 8, 11
SHRUNK_RINGS = 2, 6, 7
# A busy link would bundle the writes that autocorking lets go.
NO_BUNDLES = 0xFFFB
CLOCK_MONOTONIC_COARSE = 6


def packets():
    counters = Path("/sys/class/infiniband/rxe0/ports/1/hw_counters")
    (counters / "lifespan").write_text("0")
    # Even then the kernel answers from its cache until the next jiffy.
    jiffy = time.clock_gettime_ns(CLOCK_MONOTONIC_COARSE)
    eventually(lambda: time.clock_gettime_ns(CLOCK_MONOTONIC_COARSE) != jiffy)
    return int((counters / "sent_pkts").read_text())


def scattered_rings():
    """Counts the rings in vmalloc memory, each of which has 64 KiB and a guard page."""
    areas = map(str.split, Path("/proc/vmallocinfo").read_text().splitlines())
    return sum(area[1] == str(68 << 10) and "[smc_rs]" in area for area in areas)


def test_buffer_type_1_scatters_the_rings(net):
    for kind, scattered in [(1, 2), (2, 0), (0, 0)]:
        with new_groups_with(smcr_buf_type=kind, ece_mask=FIXED_RINGS):
            ends = net.pair()
        exchange(ends, 200_003)
        assert [number(group[BUFFER_TYPE]) for group in nests(R_GROUPS)] == [kind] * 2
        eventually(scattered_rings, scattered)


@needs(kernel="debug")
def test_without_large_blocks_type_0_shrinks_a_ring_and_type_2_scatters_it(net):
    faults = Path("/sys/kernel/debug/fail_page_alloc")
    settings = {"min-order": 4, "ignore-gfp-wait": 0, "verbose": 0, "times": -1, "probability": 100}
    for kind, shrunk, scattered in [(2, 0, 2), (0, 2, 0)]:
        with new_groups_with(smcr_buf_type=kind, ece_mask=FIXED_RINGS):
            _founders, before = net.pair(), statistics()
        usual = {name: (faults / name).read_text() for name in settings if name != "times"}
        try:
            for name, value in settings.items():
                (faults / name).write_text(str(value))
            with sysctls.changed(ece_mask=FIXED_RINGS):
                ends = net.pair()
        finally:
            for name, value in usual.items():
                (faults / name).write_text(value)
        exchange(ends, 200_003)
        assert growth(before, statistics()).get(SHRUNK_RINGS, 0) == shrunk
        eventually(scattered_rings, scattered)


def test_limits_of_a_group_are_agreed_and_kept(net):
    with new_groups_with(smcr_max_conns_per_lgr=16, smcr_max_links_per_lgr=1):
        listener = net.listener()
        _ends = [(net.connect(listener), net.accept(listener)) for _ in range(17)]
    groups = nests(R_GROUPS)
    assert sorted(number(group[CONNECTIONS]) for group in groups) == [1, 1, 16, 16]
    assert {(group[VERSION_2][2], group[VERSION_2][3]) for group in groups} == {(b"\x10", b"\1")}


def test_shortest_queues_still_carry_a_stream(net):
    with new_groups_with(smcr_max_send_wr=2, smcr_max_recv_wr=2):
        exchange(net.pair(), 200_003)
    end_groups()


def test_small_writes_gather_unless_autocorking_is_off(net):
    def packets_for_writes(autocorking_size):
        with sysctls.changed(autocorking_size=autocorking_size):
            client, server = net.pair()
        # Soft-RoCE's workers wait for this CPU, so no acknowledgement comes between the writes.
        before = packets()
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        for _ in range(writes):
            client.send(b"x")
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        read_exactly(server, writes)
        return packets() - before

    writes, workers = 40, Path("/sys/devices/virtual/workqueue/cpumask")
    allowed = workers.read_text()
    os.sched_setaffinity(0, {0})
    workers.write_text("1")
    try:
        with new_groups_with(ece_mask=NO_BUNDLES):
            gathered, in_tens, single = map(packets_for_writes, (65536, 10, 0))
    finally:
        workers.write_text(allowed)
        end_groups()
    assert gathered < in_tens < writes < single, (gathered, in_tens, single)


def test_interface_keeps_its_pnet_id_through_a_rename_and_lends_it_to_vlans(net):
    def port_is_found(address):
        """Returns whether a port is found for interfaces that only their PNET ID ties to one."""
        listener = net.new()
        listener.bind((address, 0))
        listener.listen()
        return info(connected(net, listener)[0]).mode == Mode.R

    def make(name):
        ip(
            f"link add {name} type dummy",
            f"address add 203.0.113.1/24 dev {name}",
            f"link set {name} up",
        )

    try:
        pnet_table.add("NET", "first", "rxe0")
        make("first")
        assert port_is_found("203.0.113.1")
        ip("link set first name second")
        assert port_is_found("203.0.113.1")
        # A VLAN with no tag leaves only the ID to decide.
        ip(
            "link add link second name upper type vlan id 0",
            "address add 203.0.113.129/32 dev upper",
            "link set upper up",
        )
        assert port_is_found("203.0.113.129")
        ip("link delete second")
        make("second")
        assert not port_is_found("203.0.113.1")
        ip("link set second name first")
        assert port_is_found("203.0.113.1")
        ip("link delete first")
    finally:
        pnet_table.flush()


def test_lost_link_is_traced(net):
    end_groups()
    _ends = net.pair()
    groups = sorted(number(group[GROUP_ID]) for group in nests(R_GROUPS))
    # The server may still be offering a second link, which the client rejects.
    (link,) = {number(link[1]) for link in nests(R_LINKS) if number(link[LINK_STATE]) == ACTIVE}
    with traced() as events:
        end_groups()
    found = sorted((int(it["lgr"], 16), int(it["lnk"], 16), it["dev"], name) for name, it in events)
    assert found == [(group, link, "rxe0", "smcr_link_down") for group in groups], events


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"))
