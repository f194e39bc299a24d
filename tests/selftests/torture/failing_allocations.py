#!/usr/bin/env python3
"""The kernel fails each allocation beneath the module in turn.

A short run tries only some, which the seed picks.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import socket
import struct
from collections import Counter
from pathlib import Path
from select import POLLIN

from faults import (
    assert_all_return,
    assert_loses_nothing,
    assert_recovers,
    loaded,
    write_until_full,
)
from lib import torture
from lib.cases import needs, other_than, variants
from lib.host_pair import one_host, two_hosts
from lib.integrity import read_checked, stream_bytes
from lib.kernel_symbols import code_of
from lib.smc_info import Mode, Reason, assert_returned, info, return_to_tcp
from lib.smc_netlink import OVER_RDMA
from lib.sockets import errno_of, ready, smc_transport
from lib.streams import at_once
from lib.torture import TIMEOUT, seeded_rng, size
from lib.transport import assert_carried_by
from lib.utils import eventually

SIOCSIFADDR = 0x8916
DEVICES = Path("/sys/class/infiniband")
LENGTH, FIRST_WRITE = 20_011, 8192


def module_code():
    rows = (line.split() for line in Path("/proc/modules").read_text().splitlines())
    ((length, start),) = ((int(row[1]), int(row[5], 16)) for row in rows if row[0] == "smc_rs")
    return start, start + length


class Injector:
    """Fails allocations of one kind that have the module on their stack, in any thread.

    By default it spares those beneath `send`, as the background stream's would spoil the count.
    """

    def __init__(self, kind, *, spares_sends=True):
        self.directory = Path("/sys/kernel/debug", kind)
        start, end = module_code()
        spared, spared_end = code_of("__sys_sendto") if spares_sends else (0, 0)
        self.set(require_start=hex(start), require_end=hex(end), ignore_gfp_wait="N", verbose=0)
        self.set(reject_start=hex(spared), reject_end=hex(spared_end))
        if kind == "fail_page_alloc":
            self.set(min_order=0, ignore_gfp_highmem="N")

    def set(self, **values):
        for name, value in values.items():
            (self.directory / name.replace("_", "-")).write_text(str(value))

    def get(self, name):
        return int((self.directory / name).read_text())

    @contextlib.contextmanager
    def failing(self, probability=100):
        self.set(probability=probability)
        try:
            yield
        finally:
            self.set(probability=0)

    def aim_at(self, nth):
        """Arms the failure of the `nth` allocation from now.

        The kernel's count can't be read or reset, but it stops at the interval that has failed.
        """
        last = self.get("interval")
        self.set(interval=nth + (last if last > 1 else 0), times=1)

    def has_fired(self):
        return self.get("times") <= 0


def open_connection(hosts, ends):
    """Adds to `ends` the sockets that the two programs get. A call may fail, but not hang."""
    with contextlib.suppress(OSError), hosts.listener() as listener:
        ends.append(client := hosts.new_client())
        client.connect(listener.getsockname())
        # A server may fail after its client has connected, and then resets it.
        eventually(lambda: any(ready(it, POLLIN, 0.01) for it in (listener, client)), True, TIMEOUT)
        listener.setblocking(False)
        ends.append(listener.accept()[0])


def begin_streams(ends):
    """Returns how many bytes each end has written. It uses `write`, which no injector spares."""
    written = Counter()
    for end in ends:
        with contextlib.suppress(OSError):
            written[end] = os.write(end.fileno(), stream_bytes(0, FIRST_WRITE))
    return written


def assert_have_reasons(client, server):
    assert info(client).reason, "the client's fallback has no reason"
    # A listener that had no memory for its state is plain TCP, and so are its children.
    if errno_of(info, server) == errno.EOPNOTSUPP:
        assert info(client).reason == Reason.PEER_NOT_SMC, info(client)
    else:
        assert info(server).reason, "the server's fallback has no reason"


def outcome_of(ends, written):
    """Sends the rest of a stream each way, and returns "SMC", "TCP", "reset" or "refused"."""

    def converse(sock):
        sock.settimeout(TIMEOUT)
        rest = stream_bytes(written[sock], LENGTH - written[sock])
        error = errno_of(sock.sendall, rest, socket.MSG_NOSIGNAL)
        assert error != -1, "a writer hangs"
        errno_of(sock.shutdown, socket.SHUT_WR)
        result = read_checked(sock)
        if not error:
            result.assert_accounts_for(LENGTH)
        return not error and not result.error

    found = "refused"
    if len(ends) == 2:
        whole = all(at_once([lambda sock=sock: converse(sock) for sock in ends]))
        found = "reset" if not whole else "TCP" if info(ends[0]).mode == Mode.TCP else "SMC"
        if found == "TCP":
            assert_have_reasons(*ends)
    for end in ends:
        end.close()
    return found


def set_address(host, port, address):
    """Sets an IPv4 address by ioctl, which is much quicker than running `ip`."""
    request = struct.pack("16sH2x4s16x", port.interface.encode(), socket.AF_INET, address)
    with host, socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFADDR, request)


def has_ipv4_gid(port):
    """A removed GID keeps its slot until its queue pairs are freed, so the next may get another."""
    table = DEVICES / port.device / "ports/1/gids"
    return any(":ffff:" in (table / str(slot)).read_text() for slot in range(5))


def end_groups(hosts):
    """Ends the links by removing both ends' addresses, as one end may not know of the other."""
    for present in (False, True):
        for host, port in hosts.cards:
            address = socket.inet_aton(port.address.partition("/")[0])
            set_address(host, port, address if present else bytes(4))
            eventually(lambda it=port: has_ipv4_gid(it), present, TIMEOUT)
        for host in (hosts.client, hosts.server) if not present else ():
            host.await_links()


def packets_received(hosts):
    """Counts the packets of each server port. Asking the module for its links would allocate."""
    counter = "ports/1/hw_counters/rcvd_pkts"
    return [int((DEVICES / port.device / counter).read_text()) for port in hosts.server.ports]


def await_second_link(hosts, injector, before):
    """Waits until the second link's CONFIRM LINK is answered, or an allocation has failed."""

    def is_confirmed():
        return all(
            now >= then + 2 for now, then in zip(packets_received(hosts), before, strict=True)
        )

    eventually(lambda: injector.has_fired() or is_confirmed(), timeout=TIMEOUT)


def fail_each_in_turn(net, kind, *, first_contact, short_stride, place=two_hosts, writes=False):
    injector, outcomes = Injector(kind), Counter()
    stride = size(short_stride, 1)
    with place(net) as hosts:

        def attempt():
            if first_contact:
                end_groups(hosts)
            ends, before = [], packets_received(hosts)
            with injector.failing():
                open_connection(hosts, ends)
                if first_contact:
                    await_second_link(hosts, injector, before)
                written = begin_streams(ends if writes else [])
            return outcome_of(ends, written)

        # Open connections keep their buffers, so that each attempt needs new ones.
        held = [] if first_contact else hosts.ends(1)
        for nth in itertools.count(1 + seeded_rng(kind, first_contact).randrange(stride), stride):
            injector.aim_at(nth)
            outcome = attempt()
            if not injector.has_fired():
                assert outcome == "SMC", outcome
                break
            outcomes[outcome] += 1
            if held and OVER_RDMA:
                held += hosts.ends(1)
        # The kernel's count is known only after a failure, and the next `aim_at` needs it.
        while not injector.has_fired():
            attempt()
        assert_recovers(hosts)
    print(f"# {outcomes.total()} failed, of fewer than {nth}: {dict(outcomes)}", flush=True)
    return outcomes


def test_each_object_of_a_connection(net):
    assert fail_each_in_turn(net, "failslab", first_contact=False, short_stride=1)["TCP"]


@needs(transport=other_than("r"))
def test_ism_each_object_of_a_connection_in_one_namespace(net):
    assert fail_each_in_turn(net, "failslab", first_contact=False, short_stride=1, place=one_host)


def test_each_page_of_a_connection(net):
    """It includes each end's first write, as the local device allocates no page before that."""
    outcomes = fail_each_in_turn(
        net, "fail_page_alloc", first_contact=False, short_stride=1, writes=True
    )
    assert outcomes["SMC"] or outcomes["TCP"], "no connection has lost a page and still worked"


@needs(transport="r")
def test_roce_each_object_of_a_first_contact_and_a_second_link(net):
    outcomes = fail_each_in_turn(net, "failslab", first_contact=True, short_stride=17)
    assert outcomes["SMC"]
    # Few of these allocations are vital, so a short run's sample may have none.
    assert outcomes["TCP"] or size(True, False)


@needs(transport="r")
def test_roce_each_page_of_a_first_contact_and_a_second_link(net):
    assert fail_each_in_turn(net, "fail_page_alloc", first_contact=True, short_stride=17)


def return_with_full_buffers(hosts, injector):
    """Each end has unread and unsent bytes when it returns, and none may be lost."""
    ends = hosts.ends(1)
    written = []
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 15)
        written.append(write_until_full(end))
    for end in ends:
        assert ready(end, POLLIN, TIMEOUT)
    with injector.failing():
        return_to_tcp(ends[0])
        for end in ends:
            assert_returned(end, timeout=TIMEOUT)
    for end in ends:
        end.shutdown(socket.SHUT_WR)
    for end, length in zip(ends, reversed(written), strict=True):
        assert read_checked(end) == (length, 0)
    for end in ends:
        end.close()


@variants({"object": ("failslab",), "page": ("fail_page_alloc",)})
def test_return_loses_nothing_without_each(net, kind):
    injector, stride = Injector(kind), size(3, 1)
    with two_hosts(net) as hosts:
        for failed, nth in enumerate(itertools.count(1, stride)):
            injector.aim_at(nth)
            return_with_full_buffers(hosts, injector)
            if not injector.has_fired():
                assert failed, "a return has allocated nothing"
                break
        # The kernel's count is known only after a failure, and the next `aim_at` needs it.
        while not injector.has_fired():
            return_with_full_buffers(hosts, injector)
    print(f"# {failed} failed, of fewer than {nth}", flush=True)


@contextlib.contextmanager
def failing_at_random():
    with contextlib.ExitStack() as stack:
        for kind in ("failslab", "fail_page_alloc"):
            injector = Injector(kind, spares_sends=False)
            # An interval of 1 leaves the kernel's count alone.
            stack.callback(injector.set, interval=injector.get("interval"))
            injector.set(interval=1, times=-1)
            stack.enter_context(injector.failing(probability=10))
        yield


def test_streams_outlast_allocations_that_fail_at_random(net):
    with two_hosts(net) as hosts:
        load = loaded(hosts)
        with failing_at_random():
            for _ in range(size(3, 30)):
                load.await_progress(timeout=TIMEOUT)
        for stream in load.streams:
            assert_carried_by(stream.sock, smc_transport())
        assert_loses_nothing(load)


def test_returns_outlast_allocations_that_fail_at_random(net):
    with two_hosts(net) as hosts:
        for _ in range(size(2, 20)):
            load = loaded(hosts)
            with failing_at_random():
                for stream in load.streams[::2]:
                    return_to_tcp(stream.sock)
                load.await_progress(timeout=TIMEOUT)
            assert_all_return(load)


if __name__ == "__main__":
    torture.main(globals(), needs=needs(kernel="debug"))
