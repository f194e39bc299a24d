#!/usr/bin/env python3
"""The kernel fails each allocation beneath the module in turn. Needs the debug kernel.

A short run tries only some, which the seed picks.
"""

import contextlib
import fcntl
import itertools
import socket
import struct
from collections import Counter
from pathlib import Path
from select import POLLIN

import ordeal
from faults import assert_loses_nothing, assert_recovers, loaded
from general_family import OVER_RDMA
from harness import errno_of, ready
from kernel_symbols import code_of
from ordeal import PATIENCE, chance, size
from outcome import Mode, info
from probes import eventually
from streams import at_once
from two_hosts import one_host, two_hosts
from verdict import hear_out, words

SIOCSIFADDR = 0x8916
DEVICES = Path("/sys/class/infiniband")
LENGTH = 20_011
# Beneath it is the bystander's traffic, whose allocations would spoil the count.
SEND_CALL = code_of("__sys_sendto")


def module_code():
    rows = (line.split() for line in Path("/proc/modules").read_text().splitlines())
    ((length, start),) = ((int(row[1]), int(row[5], 16)) for row in rows if row[0] == "smc_rs")
    return start, start + length


class Injector:
    """Fails allocations of one kind that have the module on their stack, in any thread."""

    def __init__(self, kind, *, spares=SEND_CALL):
        self.directory = Path("/sys/kernel/debug", kind)
        (start, end), (spared, spared_end) = module_code(), spares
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
        """The kernel's count can't be read or reset, but stops at the interval when that fails."""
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
        eventually(
            lambda: any(ready(it, POLLIN, 0.01) for it in (listener, client)), True, PATIENCE
        )
        listener.setblocking(False)
        ends.append(listener.accept()[0])


def outcome_of(ends):
    """Sends a stream each way."""

    def converse(sock):
        sock.settimeout(PATIENCE)
        error = errno_of(sock.sendall, words(0, LENGTH), socket.MSG_NOSIGNAL)
        assert error != -1, "a writer hangs"
        errno_of(sock.shutdown, socket.SHUT_WR)
        heard = hear_out(sock)
        if not error:
            heard.assert_accounts_for(LENGTH)
        return not error and not heard.error

    found = "refused"
    if len(ends) == 2:
        whole = all(at_once([lambda sock=sock: converse(sock) for sock in ends]))
        found = "reset" if not whole else "TCP" if info(ends[0]).mode == Mode.TCP else "SMC"
        assert found != "TCP" or all(info(end).reason for end in ends), "a fallback has no reason"
    for end in ends:
        end.close()
    return found


def set_address(host, port, address):
    """Much quicker than running `ip`."""
    request = struct.pack("16sH2x4s16x", port.interface.encode(), socket.AF_INET, address)
    with host, socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFADDR, request)


def has_ipv4_gid(port):
    """A removed GID keeps its slot until its queue pairs are freed, so the next may get another."""
    table = DEVICES / port.device / "ports/1/gids"
    return any(":ffff:" in (table / str(slot)).read_text() for slot in range(5))


def end_groups(hosts):
    """A link goes with its address. Both ends' do, since one may not have heard of the other."""
    for present in (False, True):
        for host, port in hosts.cards:
            address = socket.inet_aton(port.address.partition("/")[0])
            set_address(host, port, address if present else bytes(4))
            eventually(lambda it=port: has_ipv4_gid(it), present, PATIENCE)
        for host in (hosts.client, hosts.server) if not present else ():
            host.await_links()


def packets_received(hosts):
    """By each of the server's ports. Asking the module for its links would itself allocate."""
    counter = "ports/1/hw_counters/rcvd_pkts"
    return [int((DEVICES / port.device / counter).read_text()) for port in hosts.server.ports]


def await_second_link(hosts, injector, before):
    """Its CONFIRM LINK is acknowledged and answered, unless a failure comes first."""

    def is_confirmed():
        return all(
            now >= then + 2 for now, then in zip(packets_received(hosts), before, strict=True)
        )

    eventually(lambda: injector.has_fired() or is_confirmed(), patience=PATIENCE)


def fail_each_in_turn(net, kind, *, first_contact, short_stride, place=two_hosts):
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
            return outcome_of(ends)

        # They keep their buffers, so that each attempt needs new ones.
        held = [] if first_contact else hosts.ends(1)
        for nth in itertools.count(1 + chance(kind, first_contact).randrange(stride), stride):
            injector.aim_at(nth)
            outcome = attempt()
            if not injector.has_fired():
                assert outcome == "SMC", outcome
                break
            outcomes[outcome] += 1
            if held and OVER_RDMA:
                held += hosts.ends(1)
        # So that the next aim knows the count.
        while not injector.has_fired():
            attempt()
        assert_recovers(hosts)
    print(f"# {outcomes.total()} failed, of fewer than {nth}: {dict(outcomes)}", flush=True)
    return outcomes


def test_each_object_of_a_connection(net):
    assert fail_each_in_turn(net, "failslab", first_contact=False, short_stride=1)["TCP"]


def test_ism_each_object_of_a_connection_in_one_namespace(net):
    assert fail_each_in_turn(net, "failslab", first_contact=False, short_stride=1, place=one_host)


def test_each_page_of_a_connection(net):
    fail_each_in_turn(net, "fail_page_alloc", first_contact=False, short_stride=1)


def test_roce_each_object_of_a_first_contact_and_a_second_link(net):
    outcomes = fail_each_in_turn(net, "failslab", first_contact=True, short_stride=17)
    assert outcomes["TCP"] and outcomes["SMC"]


def test_roce_each_page_of_a_first_contact_and_a_second_link(net):
    assert fail_each_in_turn(net, "fail_page_alloc", first_contact=True, short_stride=17)


def test_streams_outlast_allocations_that_fail_at_random(net):
    injectors = [Injector(kind, spares=(0, 0)) for kind in ("failslab", "fail_page_alloc")]
    intervals = [injector.get("interval") for injector in injectors]
    with two_hosts(net) as hosts, contextlib.ExitStack() as stack:
        load = loaded(hosts)
        with contextlib.ExitStack() as failures:
            for injector, interval in zip(injectors, intervals, strict=True):
                # An interval of 1 leaves the kernel's count alone.
                stack.callback(injector.set, interval=interval)
                injector.set(interval=1, times=-1)
                failures.enter_context(injector.failing(probability=10))
            for _ in range(size(3, 30)):
                load.await_progress(patience=PATIENCE)
        assert_loses_nothing(load)


if __name__ == "__main__":
    ordeal.main(globals())
