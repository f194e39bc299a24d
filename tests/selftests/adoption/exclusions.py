#!/usr/bin/env python3
"""Excluded ports and peers stay on TCP, whoever asks for SMC, and nothing else does."""

import errno
import socket
import subprocess
import sys
from socket import AF_INET, AF_INET6

from lib import sysctls
from lib.cases import needs, variants
from lib.harness import main
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp, connected
from lib.smcctl import NOBODY, assert_refused, listing, smcctl
from lib.sockets import errno_of
from lib.testbed import LOOPBACK, SMC_OPTION, Namespace, is_ours, listening, sh, sniffer

PORTS, PEERS = sysctls.DIRECTORY / "exclude_ports", sysctls.DIRECTORY / "exclude_peers"
PORT = LOOPBACK[1]
MOST_PEERS = 1024


def write_in(path, *pieces):
    with open(path, "wb", buffering=0) as file:
        for piece in pieces:
            assert file.write(piece.encode()) == len(piece)


def many_peers(count):
    return ",".join(f"2001:db8:{number + 1:x}::/48" for number in range(count))


def family_of(host):
    return AF_INET6 if ":" in host else AF_INET


def smc_listener(net, host="127.0.0.1"):
    listener = net.new_server(family_of(host))
    listener.bind((host, PORT))
    listener.listen()
    return listener


def pair_between(net, listener, source, destination):
    client = net.new(family_of(source))
    client.bind((source, 0))
    client.connect((destination, PORT))
    return client, listener.accept()[0]


def assert_stays_on_tcp(excluding, other):
    assert_reason(excluding, Reason.EXCLUDED)
    assert_works_over_tcp(excluding, other)


def test_port_on_a_running_listener(net):
    with Namespace(net, ""):
        listener = smc_listener(net)
        earlier = net.pair(listener)
        write_in(PORTS, f"22,{PORT}")
        assert_stays_on_tcp(*connected(net, listener))
        net.prove(*earlier)
        write_in(PORTS, f"{PORT - 1},{PORT + 1}")
        net.pair(listener)


def test_only_the_server_s_port_counts(net):
    with Namespace(net, ""):
        write_in(PORTS, f"0-{PORT - 1},{PORT + 1}-65535")
        net.pair(smc_listener(net))


@variants({"port": (PORTS, str(PORT), str(PORT)), "peer": (PEERS, "192.0.2.2", "192.0.2.1")})
def test_either_end_may_exclude_the(net, file, at_client, at_server):
    near, far = Namespace(net, ""), Namespace(net, "")
    sh(f"ip link add cable netns {near.path} type veth peer cable netns {far.path}")
    for number, end in enumerate((near, far), 1):
        with end:
            sh("ip link set cable up", f"ip address add 192.0.2.{number}/24 dev cable")
    with far:
        listener = smc_listener(net, "192.0.2.2")
    packets = sniffer(near, "cable")
    with near:
        write_in(file, at_client)
        client, server = connected(net, listener)
        assert_stays_on_tcp(client, server)
        assert packets() and not any(SMC_OPTION in packet for packet in packets())
        write_in(file, "\n")
        net.pair(listener)
        assert any(SMC_OPTION in packet for packet in packets())
    with far:
        write_in(file, at_server)
    with near:
        client, server = connected(net, listener)
        assert_stays_on_tcp(server, client)


@variants(
    {
        "ipv4": ("127.0.0.1", "127.4.0.0/15", ["127.4.0.0", "127.5.255.255"], ["127.6.0.0"]),
        "ipv4_at_an_ipv6_listener": ("::", "127.4.0.0/15", ["127.4.0.1"], ["127.3.255.255"]),
        "ipv6": ("::", "2001:db8::2/127", ["2001:db8::2", "2001:db8::3"], ["2001:db8::4"]),
        "all_of_ipv6": ("::", "::/0", ["2001:db8::2"], ["127.0.0.2"]),
        "all_of_ipv4": ("::", "0.0.0.0/0", ["127.0.0.2"], ["2001:db8::2"]),
    }
)
def test_prefix_ends_where_it_says(net, bound, prefix, inside, outside):
    with Namespace(net, ""):
        sh(*(f"ip address add 2001:db8::{last}/64 dev lo nodad" for last in (2, 3, 4)))
        listener = smc_listener(net, bound)
        write_in(PEERS, prefix)
        for source in inside + outside:
            destination = "::1" if ":" in source else "127.0.0.1"
            client, server = pair_between(net, listener, source, destination)
            if source in outside:
                net.prove(client, server)
            elif prefix.endswith("/0"):
                # The server's address is in the prefix too, so the client makes no offer.
                assert_stays_on_tcp(client, server)
            else:
                assert_stays_on_tcp(server, client)


def test_ipv4_peer_of_an_ipv6_client(net):
    with Namespace(net, ""):
        listener = smc_listener(net, "127.0.0.9")
        write_in(PEERS, "127.0.0.9")
        assert_stays_on_tcp(*pair_between(net, listener, "::", "::ffff:127.0.0.9"))


def test_peer_behind_the_wildcard_address(net):
    with Namespace(net, ""):
        listener = smc_listener(net)
        write_in(PEERS, "127.0.0.1")
        assert_works_over_tcp(*pair_between(net, listener, "127.0.0.1", "0.0.0.0"))


def test_enable_leaves_excluded_sockets_plain(net):
    with Namespace(net):
        write_in(PORTS, str(PORT))
        with listening() as listener:
            client = socket.create_connection(LOOPBACK)
            assert not is_ours(listener) and not is_ours(client)
            assert_works_over_tcp(client, listener.accept()[0])
        write_in(PORTS, "\n")
        write_in(PEERS, "127.0.0.9")
        listener = socket.create_server(("", PORT + 1))
        client = socket.create_connection(("127.0.0.9", PORT + 1))
        assert not is_ours(client)
        assert_works_over_tcp(client, listener.accept()[0])
        net.prove(socket.create_connection(("127.0.0.1", PORT + 1)), listener.accept()[0])


def test_program_under_run(net):
    script = f"import socket; print(socket.create_connection({LOOPBACK}).getsockopt(286, 256, 8))"
    with Namespace(net, ""):
        listener = smc_listener(net)
        write_in(PORTS, str(PORT))
        said = subprocess.check_output(["smcctl", "run", sys.executable, "-c", script], text=True)
        assert said == f"{bytes([1, 0, 0, 0]) + Reason.EXCLUDED.to_bytes(4, sys.byteorder)}\n"
        listener.close()


def test_each_namespace_has_its_own(net):
    with Namespace(net, ""):
        write_in(PORTS, "all")
        write_in(PEERS, "0.0.0.0/0")
    net.pair()
    with Namespace(net, ""):
        assert PORTS.read_text() == PEERS.read_text() == "\n"


def test_peers_as_people_type_them(net):
    typed = {
        "192.0.2.7": "192.0.2.7/32",
        " 2001:DB8::1/32;10.1.2.3/8,,\t10.0.0.0/8\r\n": "10.0.0.0/8,2001:db8::/32",
        "::ffff:192.0.2.0/120 ::1": "192.0.2.0/24,::1/128",
        "::/0\n0.0.0.0/0\n": "0.0.0.0/0,::/0",
        "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255/128": f"{':'.join(['ffff'] * 8)}/128",
        " \n": "",
    }
    with Namespace(net, ""):
        for text, shown in typed.items():
            write_in(PEERS, text)
            assert PEERS.read_text() == f"{shown}\n", text
        for text, shown in list(typed.items())[:-1]:
            smcctl("exclude", "flush")
            assert ",".join(listing("exclude", "add", text)["peers"]) == shown
            assert PEERS.read_text() == f"{shown}\n", text


def test_longest_list_of_peers_in_pieces(net):
    text = many_peers(MOST_PEERS)
    with Namespace(net, ""):
        for size in (512, 4096, 1 << 20):
            write_in(PEERS, "10.0.0.0/8")
            write_in(PEERS, *(text[at : at + size] for at in range(0, len(text), size)))
            assert PEERS.read_text() == f"{text}\n", size
        assert_refused(["exclude", "add", "22", "10.0.0.0/8"], 1, "at most 1024 peers")
        assert (PORTS.read_text(), PEERS.read_text()) == ("\n", f"{text}\n")


def test_bad_list_changes_nothing(net):
    bad = ["db1", "10.0.0", "10.0.0.0/33", "::/129", "10.0.0.0/", "/8", "10.0.0.0/+8", "010.0.0.1"]
    bad += ["10.0.0.1:80", "10.0.0.0/8/8", "10.0.0.0/4294967295", "1" * 100, "é"]
    with Namespace(net, ""):
        write_in(PORTS, "22")
        write_in(PEERS, "192.0.2.0/24")
        for text in bad:
            assert errno_of(write_in, PEERS, f"::1,{text},::2") == errno.EINVAL, text
        assert errno_of(write_in, PEERS, many_peers(MOST_PEERS + 1)) == errno.E2BIG
        assert errno_of(write_in, PORTS, "80,2-1") == errno.EINVAL
        assert (PORTS.read_text(), PEERS.read_text()) == ("22\n", "192.0.2.0/24\n")


def test_smcctl_changes_and_lists_them(net):
    with Namespace(net, ""):
        listener = smc_listener(net)
        assert "nothing is excluded" in smcctl("exclude")
        smcctl("exclude", "add", f"{PORT} - {PORT + 2}, 10.0.0.0/8 ssh", "[2001:db8::1]")
        smcctl("Exclude", "ADD", "--port", "80")
        expected = {"ports": f"22,80,{PORT}-{PORT + 2}", "peers": ["10.0.0.0/8", "2001:db8::1/128"]}
        assert listing("exclude") == listing("exclude", "list", **NOBODY) == expected
        rows = [line.split() for line in smcctl("exclude").splitlines()[1:]]
        assert rows == [["ports", expected["ports"]], *(["peer", it] for it in expected["peers"])]
        assert_stays_on_tcp(*connected(net, listener))

        left = listing("exclude", "remove", PORT, "10.0.0.0/8")
        assert left == {"ports": f"22,80,{PORT + 1}-{PORT + 2}", "peers": ["2001:db8::1/128"]}
        net.pair(listener)
        smcctl("exclude", "flush")
        assert PORTS.read_text() == PEERS.read_text() == "\n"


def test_smcctl_refuses_and_changes_nothing(net):
    refusals = [
        (["add"], 2, "PORTS|ADDRESS/PREFIX"),
        (["add", " "], 2, "give"),
        (["add", "80", "no-such-host"], 2, "by its IP address"),
        (["add", "db1.example"], 2, "not an IP address"),
        (["add", "192.0.2.1:80"], 2, "both an address and a port"),
        (["add", "192.0.2.0/33"], 2, "from 0 to 32"),
        (["add", "\x1b[2J.1"], 2, "not an IP address"),
        (["remove", "22", "23"], 1, "23 is not excluded"),
        (["remove", "22", "10.0.0.5"], 1, "part of 10.0.0.0/8"),
        (["remove", "192.0.2.1"], 1, "not in the list"),
    ]
    with Namespace(net, ""):
        before = listing("exclude", "add", "22", "10.0.0.0/8")
        for arguments, exit_code, words in refusals:
            assert_refused(["exclude", *arguments], exit_code, words)
        assert_refused(["exclude", "flush"], 1, "needs root", **NOBODY)
        assert listing("exclude") == before


def test_commands_that_run_at_once_lose_no_change(net):
    ports = range(7000, 7024, 2)
    with Namespace(net, ""):
        for command, sysctl in (["exclude", "add"], "exclude_ports"), (["enable"], "adopt_ports"):
            runs = [
                subprocess.Popen(["smcctl", *command, str(port)], stdout=subprocess.DEVNULL)
                for port in ports
            ]
            assert [run.wait() for run in runs] == [0] * len(ports)
            assert (sysctls.DIRECTORY / sysctl).read_text().strip() == ",".join(map(str, ports))


if __name__ == "__main__":
    main(globals(), needs=needs(module="rs", transport="d", stack=("af_smc", "ipproto")))
