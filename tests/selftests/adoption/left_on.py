#!/usr/bin/env python3
"""What must hold on a host where `smcctl enable` is left on. TCP passes every case.

Some cases wait for timers, so set CASE_SECONDS=90.
"""

import ctypes
import errno
import os
import resource
import select
import socket
import struct
import subprocess
import time
from pathlib import Path

from lib import bpf, sysctls, testbed
from lib.cases import needs
from lib.cgroups import Cgroup
from lib.harness import in_child, main
from lib.returns import assert_tcp_carries_both_ways
from lib.smc_info import Reason, assert_returned, info
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.syscalls import LIBC, buffer
from lib.tcp_features import SO_MAX_PACING_RATE, assert_tls_works, attach_tls
from lib.testbed import (
    LOOPBACK,
    Middlebox,
    Namespace,
    connected,
    in_thread,
    is_smc,
    listening,
    sh,
    sysctl,
)
from lib.utils import abort, eventually, pattern, set_linger, set_timeout

TCP_IS_MPTCP = 43
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, SYS_SOCKET = 22, 2, 41
SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 0x50000, 0x7FFF0000
SECRET = b"these bytes must stay on their route"


def assert_back_on_tcp(net, reason, *ends):
    """At least one end has returned for `reason`, and the other may have followed it."""
    if net.stack != "tcp":
        for sock in ends:
            assert_returned(sock, reason, Reason.RETURN_BY_PEER)
        assert reason in [info(sock).reason for sock in ends]


def exchange(box):
    """Sends a request and its answer, on any transport. No other byte may reach the server."""

    def serve():
        while True:
            server, _ = box.listener.accept()
            if request := server.recv(64):
                server.sendall(b"answer")
                return request, server

    served = in_thread(serve)
    box.client.connect(testbed.SERVER)
    box.client.sendall(b"request")
    assert read_exactly(box.client, 6) == b"answer"
    assert served()[0] == b"request"


@needs(transport="d")
def test_local_abortive_close_shows_on_the_wire(net):
    seen = []
    box = Middlebox(net, lambda packet: seen.append(packet) or packet)
    client, server = connected(net, box.client, box.listener)
    server.sendall(b"unread")
    client.recv(1, socket.MSG_PEEK)
    client.close()
    errno_of(server.recv, 1)
    server.close()
    time.sleep(2)
    assert any(testbed.flags(packet) & (testbed.FIN | testbed.RST) for packet in seen), (
        "no FIN and no RST"
    )


@needs(transport="d", feature="icount")
def test_local_busy_stream_outlives_a_firewall_that_forgets_idle_flows(net):
    last = [time.monotonic()]

    def forgetful(packet):
        if time.monotonic() - last[0] > 30:
            return testbed.reset_for(packet)
        last[0] = time.monotonic()
        return packet

    box = Middlebox(net, forgetful)
    client, server = connected(net, box.client, box.listener)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 35)
    for _ in range(45):
        for sender, receiver in [(client, server), (server, client)]:
            sender.sendall(b"?")
            assert receiver.recv(1) == b"?"
        time.sleep(1)


@needs(transport="d")
def test_local_outage_just_after_tcps_handshake(net):
    times = []

    def outage(packet):
        times.append(time.monotonic())
        return packet if len(times) <= 3 or times[-1] - times[2] > 8 else None

    exchange(Middlebox(net, outage))


@needs(transport="d")
def test_local_option_stripped_from_the_syn_ack(net):
    def strip(packet):
        if testbed.flags(packet) == testbed.SYN | testbed.ACK:
            return testbed.ipv4(packet[12:20], packet[20:].replace(testbed.SMC_OPTION, b"\1" * 6))
        return packet

    exchange(Middlebox(net, strip))


@needs(transport="d")
def test_local_plain_server_that_mirrors_unknown_options(net):
    unknown = [b""]

    def mirror(packet):
        segment = bytearray(packet[20:])
        if testbed.flags(packet) & (testbed.SYN | testbed.ACK) == testbed.SYN:
            unknown[0], at = b"", 20
            while at < segment[12] >> 2:
                size = 1 if segment[at] < 2 else segment[at + 1]
                unknown[0] += segment[at : at + size] if segment[at] > 8 else b""
                at += size
        elif testbed.flags(packet) & testbed.SYN:
            extra = unknown[0] + b"\1" * (-len(unknown[0]) % 4)
            segment[12] += len(extra) << 2
            return testbed.ipv4(packet[12:20], bytes(segment + extra))
        return packet

    exchange(Middlebox(net, mirror, server_ports=""))


@needs(transport="d")
def test_local_request_that_migrates_to_a_plain_listener(net):
    with Namespace(net) as namespace:
        sysctl("net.ipv4.tcp_migrate_req", 1)
        old = listening(reuse_port=True)
        sh("tc qdisc add dev lo root netem delay 500ms")
        client = socket.socket()
        client.setblocking(False)
        client.connect_ex(LOOPBACK)
        time.sleep(0.75)
        namespace.enable("")
        new = listening(reuse_port=True)
        old.close()
        client.setblocking(True)
        in_thread(lambda: client.sendall(b"request"))
        assert new.accept()[0].recv(64) == b"request"


@needs(transport="d")
def test_local_other_ports_are_left_alone(net):
    with Namespace(net, "6379"):
        sysctl("net.ipv4.tcp_migrate_req", 1)
        old = listening(reuse_port=True)
        clients = [socket.create_connection(LOOPBACK) for _ in range(10)]
        time.sleep(0.5)
        assert sh("ss -Hltn").split()[1] == "10", "ss shows another accept queue"
        new = listening(reuse_port=True)
        old.close()
        new.settimeout(3)
        assert len([new.accept() for _ in clients]) == 10


@needs(transport="d")
def test_local_health_check_never_reaches_the_program(net):
    """HAProxy holds back the handshake's last ACK and resets, so that nothing is accepted."""
    with Namespace(net):
        listener, late_ports = listening(), []
        for _ in range(10):
            start = time.monotonic()
            with socket.socket() as probe:
                probe.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
                set_linger(probe, 0)
                probe.setblocking(False)
                probe.connect_ex(LOOPBACK)
                assert ready(probe, select.POLLOUT) == select.POLLOUT
                port = probe.getsockname()[1]
            # TCP holds the ACK back for only 200 ms, so a stalled check does get through.
            if time.monotonic() - start > 0.18:
                late_ports.append(port)
        assert len(late_ports) < 5, "too many checks were slow"
        while ready(listener, select.POLLIN, 1):
            assert listener.accept()[1][1] in late_ports, "a check was waiting to be accepted"
        connected(net, socket.socket(), listener)


@needs(transport="d")
def test_local_disable_reaches_a_running_listener(net):
    with Namespace(net) as namespace:
        listener, first, second = listening(), socket.socket(), net.new()
        connected(net, first, listener)
        namespace.enable("")
        second.connect(LOOPBACK)
        assert not is_smc(listener.accept()[0])


@needs(transport="d")
def test_local_low_water_mark_of_a_megabyte(net):
    with Namespace(net):
        client, server = connected(net, socket.socket(), listening())
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1_000_000)
    in_thread(lambda: client.sendall(bytes(1_000_000)))
    assert ready(server, select.POLLIN, 20)
    assert len(server.recv(1_000_000, socket.MSG_PEEK | socket.MSG_DONTWAIT)) == 1_000_000


@needs(transport="d")
def test_local_pacing_rate_holds(net):
    with Namespace(net):
        sh("ip link set lo mtu 1500")
        listener, client = listening(), socket.socket()
    client.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, 100_000)
    client.connect(LOOPBACK)
    in_thread(lambda: client.sendall(bytes(20_000_000)))
    server, start = listener.accept()[0], time.monotonic()
    read_exactly(server, 600_000)
    assert time.monotonic() - start > 3


@needs(transport="d")
def test_local_kernel_tls_after_accept(net):
    with Namespace(net):
        client, server = connected(net, socket.socket(), listening())
    for sock in (server, client):
        attach_tls(sock)
    assert_tls_works(server, client)
    assert_back_on_tcp(net, Reason.RETURN_OPTION, client, server)


def restrict_address_families():
    """Allows only AF_UNIX, AF_INET and AF_INET6, as Debian's redis-server.service does."""
    load, equals, give = 0x20, 0x15, 6
    steps = [(load, 0, 0, 0), (equals, 0, 5, SYS_SOCKET), (load, 0, 0, 16)]
    steps += [(equals, 3, 0, socket.AF_UNIX), (equals, 2, 0, socket.AF_INET)]
    steps += [(equals, 1, 0, socket.AF_INET6), (give, 0, 0, SECCOMP_RET_ERRNO | errno.EAFNOSUPPORT)]
    steps += [(give, 0, 0, SECCOMP_RET_ALLOW)]
    code = buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert LIBC.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0


@needs(transport="d")
def test_local_run_under_restrict_address_families(net):
    launcher = [] if net.stack == "tcp" else ["smcctl", "run", "--require"]
    subprocess.run([*launcher, "true"], preexec_fn=restrict_address_families, check=True)


def both_write_before_either_reads(ends, size):
    def talk(sock):
        set_timeout(sock, socket.SO_SNDTIMEO, 15)
        sock.sendall(bytes(size))
        read_exactly(sock, size)

    return [in_thread(lambda sock=sock: talk(sock)) for sock in ends]


@needs(transport="d")
def test_local_buffers_grow_with_traffic_at_an_ethernet_mtu(net):
    with Namespace(net):
        sh("ip link set lo mtu 1500")
        ends = connected(net, socket.socket(), listening())
    for sender, receiver in [ends, ends[::-1]]:
        in_thread(lambda sender=sender: sender.sendall(bytes(8 << 20)))
        read_exactly(receiver, 8 << 20)
    for done in both_write_before_either_reads(ends, 1_500_000):
        done()


@needs(transport="d")
def test_local_writers_go_on_when_memory_returns(net):
    with Namespace(net):
        ends = connected(net, socket.socket(), listening())
    # Without the module, TCP meets no cap.
    has_cap = sysctls.DIRECTORY.exists() or net.stack != "tcp"
    with sysctls.changed(**({"max_memory": 0} if has_cap else {})):
        talks = both_write_before_either_reads(ends, 200_000)
        time.sleep(1)
    start = time.monotonic()
    for done in talks:
        done()
    assert time.monotonic() - start < 10


@needs(transport="d")
def test_local_slow_readers_do_not_get_their_server_killed(net):
    clients, size, group = 1000, 60_000, Cgroup("server")
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    group.limit(40 << 20)

    def serve():
        (group.path / "cgroup.procs").write_text("0")
        listener = listening(backlog=clients)
        for _ in range(clients):
            with listener.accept()[0] as server:
                server.sendall(bytes(size))

    with Namespace(net):
        pid = in_child(serve)
        eventually(lambda: bool(sh("ss -Hltn")))
        socks = [socket.create_connection(LOOPBACK) for _ in range(clients)]
    assert is_smc(socks[0]) == (net.stack != "tcp")
    assert os.waitpid(pid, 0)[1] == 0, "the server was killed"
    assert all(len(read_to_end(sock)) == size for sock in socks)


def two_hosts(net):
    ends = Namespace(net), Namespace(net)
    testbed.roce_cable("red", *ends)
    listener = ends[1].socket()
    listener.bind(testbed.SERVER)
    listener.listen()
    time.sleep(1)
    return ends, listener


@needs(transport="r")
def test_rdma_stream_stays_inside_an_ethernet_tunnel(net):
    ends, listener = two_hosts(net)
    taps = []
    for number, end in enumerate(ends, 1):
        with end:
            taps.append(testbed.tun("tap0", ethernet=True))
            sh(f"ip address add 198.51.100.{number}/24 dev tap0", "ip link set tap0 up")
            other = 3 - number
            sh(f"ip route add 192.0.2.{other} via 198.51.100.{other} src 192.0.2.{number}")

    def carry(source, target):
        while True:
            os.write(target, os.read(source, 1 << 16))

    in_thread(lambda: carry(*taps))
    in_thread(lambda: carry(*reversed(taps)))
    on_the_cable, client = testbed.sniffer(ends[0], "red"), ends[0].socket()
    client.connect(testbed.SERVER)
    client.sendall(SECRET)
    assert read_exactly(listener.accept()[0], len(SECRET)) == SECRET
    assert not any(SECRET in packet for packet in on_the_cable()), "in clear on the cable"


@needs(transport="r")
def test_rdma_blocked_roce_does_not_delay_every_connect(net):
    ends, listener = two_hosts(net)
    for end in ends:
        with end:
            sh("ip xfrm policy add src 0.0.0.0/0 dst 0.0.0.0/0 proto udp dir in action block")
    for _ in range(4):
        client = ends[0].socket()
        client.settimeout(2)
        client.connect(testbed.SERVER)
        client.sendall(b"?")
        assert listener.accept()[0].recv(1) == b"?"


@needs(transport="r")
def test_rdma_idle_connection_outlives_a_short_outage(net):
    ends, listener = two_hosts(net)
    client, server = connected(net, ends[0].socket(), listener)
    with ends[0]:
        sh("tc qdisc add dev red root netem loss 100%")
        time.sleep(30)
        sh("tc qdisc delete dev red root")
    client.sendall(b"still there")
    assert read_exactly(server, 11) == b"still there"
    assert_back_on_tcp(net, Reason.RETURN_LINK_LOST, client, server)
    assert_tcp_carries_both_ways(client, server)


@needs(transport="r")
def test_rdma_stream_outlives_its_last_adapter(net):
    ends, listener = two_hosts(net)
    client, server = connected(net, ends[0].socket(), listener)
    data = pattern(8 << 20)
    sent = in_thread(lambda: client.sendall(data))
    first = read_exactly(server, 1 << 20)
    with ends[0]:
        sh(f"rdma link delete red{os.getpid()}_1")
    assert first + read_exactly(server, 7 << 20) == data
    sent()
    assert_back_on_tcp(net, Reason.RETURN_LINK_LOST, client, server)
    assert_tcp_carries_both_ways(client, server)


@needs(transport="r")
def test_rdma_peek_of_80_kb(net):
    ends, listener = two_hosts(net)
    client, server = connected(net, ends[0].socket(), listener)
    in_thread(lambda: client.sendall(bytes(80_000)))
    set_timeout(server, socket.SO_RCVTIMEO, 10)
    assert len(server.recv(80_000, socket.MSG_PEEK | socket.MSG_WAITALL)) == 80_000


def test_stock_accepted_socket_put_in_a_sockmap(net):
    """A sock_ops program adds each passively opened socket to a map, as service meshes do."""
    mesh, sockmap = Cgroup("mesh"), bpf.Sockmap()
    sockmap.collect(mesh, bpf.Opened.PASSIVELY, 0)
    with mesh.joined(), Namespace(net):
        listener, client = listening(), socket.create_connection(LOOPBACK)
    server, _ = listener.accept()
    assert sockmap.has(0)
    client.sendall(b"request")
    client.close()
    assert read_to_end(server) == b"request"


def test_stock_aborted_connections_leave_conntrack(net):
    with Namespace(net):
        chain = "chain c { type filter hook output priority 0; ct state new accept; }"
        subprocess.run(
            ["nft", "-f", "-"], input=f"table ip t {{ {chain}; }}\n", text=True, check=True
        )
        listener = listening()
        for _ in range(10):
            client, server = connected(net, socket.socket(), listener)
            abort(client)
            errno_of(server.recv, 1)
            server.close()
        time.sleep(2)
        flows = Path("/proc/thread-self/net/nf_conntrack").read_text().splitlines()
    assert len(flows) == 10 and not any("ESTABLISHED" in flow for flow in flows)


def test_stock_multipath_socket_stays_multipath_on_other_ports(net):
    with Namespace(net, "6379"):
        listener, client = (socket.socket(proto=socket.IPPROTO_MPTCP) for _ in range(2))
    listener.bind(LOOPBACK)
    listener.listen()
    client.connect(LOOPBACK)
    assert not is_smc(client) and client.getsockopt(socket.IPPROTO_TCP, TCP_IS_MPTCP)


if __name__ == "__main__":
    main(globals())
