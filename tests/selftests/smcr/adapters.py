#!/usr/bin/env python3
"""SMC-R within one guest, on soft-RoCE that acts as a real adapter: `scripts/vm --adapter`."""

import os
import socket

import adapter_controls as adapter
from lib.cases import needs, variants
from lib.harness import main
from lib.kernel_log import KernelLog
from lib.link_groups import end_groups, new_groups_with
from lib.links import Port
from lib.smc_info import FIXED_RINGS, Mode, assert_returned, assert_works_over_tcp, connected, info
from lib.smcctl import listing
from lib.sockets import read_exactly
from lib.streams import exchange
from lib.transport import assert_carried_by
from lib.utils import pattern

ADAPTER = os.environ["SMC_ADAPTER"]
LOOPBACK = Port("lo", "rxe0", os.environ["SMC_HOST"])
INLINE_CORRECTLY = ("mlx5", "irdma", "erdma")
SO_RCVBUFFORCE = 33
RETRY_EXCEEDED, VENDOR_ERROR = 12, 0x81
K = 1024


def device():
    (entry,) = (it for it in listing("devices") if it["device"] == "rxe0")
    return entry


def carry(ends, *lengths):
    for length in lengths:
        exchange(ends, length)
    for end in ends:
        assert_carried_by(end, "r")


def pair_with_buffers(net, size):
    listener, client = net.listener(), net.new()
    for sock in (listener, client):
        sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, size)
    return connected(net, listener, client)


@variants({"with_extensions": (0xFFFF,), "without_extensions": (0,)})
def test_streams_arrive_whole(net, ece_mask):
    """With its checksum, each of the short streams is as long as an inline send might be."""
    assert adapter.read("acts_as") == ADAPTER
    before = {name: adapter.count(name) for name in ("posts", "interrupts", "inlined")}
    with new_groups_with(ece_mask=ece_mask):
        carry([*net.pair(), *net.pair()], 1, 23, 200, 600_011)
    grown = {name for name, count in before.items() if adapter.count(name) > count}
    assert grown == {"posts", "interrupts", *["inlined"] * (ADAPTER in INLINE_CORRECTLY)}, grown
    assert device()["unusable"] is None


def test_streams_with_buffers_beyond_the_adapters_limits(net):
    """Three adapters register at most 2 MiB, and swiotlb maps at most 256 KiB at once."""
    carry(pair_with_buffers(net, 8192 * K), 600_011)


def test_no_mapping_outlasts_the_streams_device(net):
    carry(net.pair(), 200_003)
    assert adapter.count("live_mappings") > 0
    end_groups()
    assert adapter.count("live_mappings") == 0


@needs(feature="icount")
def test_send_chunks_stay_mapped(net):
    """Empty chunks are freed four times a second, so the host's speed must not count."""
    rounds, data = 50, pattern(20_000)

    def converse():
        for _ in range(rounds):
            client.sendall(data)
            assert read_exactly(server, len(data)) == data

    def written():
        return sum(it.bytes_written for it in adapter.queue_pairs())

    with new_groups_with(ece_mask=FIXED_RINGS):
        client, server = net.pair()
    converse()
    mappings, before = adapter.count("mappings"), written()
    converse()
    assert written() - before > rounds * len(data) // 2
    assert adapter.count("mappings") - mappings < rounds // 5, adapter.count("mappings") - mappings


@variants({"mana": ("mana", "no_queue_pairs"), "hns_hip08": ("hns_hip08", "no_fast_registration")})
def test_unusable_adapter_is_not_offered(net, name, why):
    adapter.replace_devices([LOOPBACK], name)
    try:
        assert device()["unusable"] == why, device()
        mappings = adapter.count("mappings")
        ends = connected(net)
        assert [info(end).mode for end in ends] == [Mode.TCP, Mode.TCP]
        assert_works_over_tcp(*ends)
        # A link would have mapped its buffers.
        assert adapter.count("mappings") == mappings
    finally:
        end_groups()
    carry(net.pair(), 1000)


def assert_stream_returns(ends):
    for end in ends:
        assert_returned(end)
    exchange(ends, 50_000)


def test_failed_completion_is_logged_and_counted(net):
    end_groups()
    ends, log = net.pair(), KernelLog()
    assert device()["failed_completions"] == 0
    adapter.write("fail_completion", f"rxe0 {RETRY_EXCEEDED} {VENDOR_ERROR}")
    exchange(ends, 50_000)
    line = log.expect("transport retry counter exceeded")
    assert "rxe0" in line and f"{VENDOR_ERROR:#x}" in line, line
    assert_stream_returns(ends)
    # The requests that were flushed afterwards don't count.
    assert device()["failed_completions"] == 1, device()


@variants({"queue_pair": ("qp", "QP fatal error"), "completion_queue": ("cq", "CQ error")})
def test_event_is_logged_and_counted(net, kind, words):
    end_groups()
    ends, log = net.pair(), KernelLog()
    assert device()["queue_pair_events"] == 0
    adapter.write("raise_event", f"rxe0 {kind}")
    assert "rxe0" in log.expect(words)
    assert_stream_returns(ends)
    assert device()["queue_pair_events"] == len(ends), device()


@needs(feature="bounce")
def test_link_outlasts_mappings_that_fail_for_a_while(net):
    end_groups()
    ends, bystanders = net.pair(), net.pair()
    links = {it.number for it in adapter.queue_pairs()}
    failures = device()["failed_mappings"]
    with adapter.changed(fail_all=1):
        carry(ends, 100_003)
    assert device()["failed_mappings"] > failures
    carry([*ends, *bystanders], 200_003)
    assert {it.number for it in adapter.queue_pairs()} == links


@needs(feature="bounce")
def test_every_other_mapping_fails(net):
    with adapter.changed(fail_one_in=2):
        end_groups()
        carry(net.pair(), 600_011)


@needs(feature="bounce")
@variants({"fixed": (FIXED_RINGS,), "elastic": (0xFFFF,)})
def test_ring_larger_than_a_mapping_may_be(net, ece_mask):
    with new_groups_with(ece_mask=ece_mask), adapter.changed(fail_above=32 * K, fail_one_in=0):
        refused = adapter.count("failed_mappings")
        carry(pair_with_buffers(net, 512 * K), 600_011)
        assert adapter.count("failed_mappings") > refused


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r", feature="adapter"))
