#!/usr/bin/env python3
"""`smcctl status`, the listings of all namespaces, and the doctor's answer for a real client."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from lib import sysctls
from lib.cases import needs, other_than
from lib.harness import main
from lib.smc_info import Mode, connected, info
from lib.smcctl import NOBODY, assert_refused, doctor, listing, smcctl
from lib.sockets import Net, read_exactly
from lib.sysctls import ip, new_namespace
from smcctl_reports import me, metrics, named_namespace, total

LOOPBACK = "127.0.0.1"
SCREEN_LINES, SCREEN_COLUMNS = 24, 80


@contextmanager
def fresh_namespace(net):
    """Gives the stack in a namespace that has no setting and no socket."""
    with new_namespace():
        ip("link set lo up")
        yield Net(net.stack, LOOPBACK)


def plain_listener(port, address=LOOPBACK, protocol=0):
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, proto=protocol)
    sock.bind((address, port))
    sock.listen()
    return sock


def need_restart(**options):
    listeners = listing("status", **options)["need_restart"]
    return [(one["local_address"], one["local_port"]) for one in listeners]


def test_status_has_the_settings_and_what_smc_carries(net):
    with fresh_namespace(net) as inside:
        assert "only under `smcctl run`" in smcctl("status")
        smcctl("enable", "redis", "8000-8099")
        smcctl("exclude", "add", "8022")
        smcctl("exclude", "add", "192.0.2.0/24")
        listener = inside.listener()
        client, server = inside.connect(listener), inside.accept(listener)
        client.sendall(bytes(1024))
        read_exactly(server, 1024)
        _fallen_back = connected(inside, plain_listener(0))
        status, text = listing("status"), smcctl("status")
    counts = {"listeners": 1, "connections": {"SMC-D": 2, "SMC-R": 0, "TCP": 1}}
    assert status == {
        "module": "smc_rs",
        "enabled_ports": "6379,8000-8099",
        "excluded_ports": "8022",
        "excluded_peers": ["192.0.2.0/24"],
        **counts,
        "programs": [{"command": me()["command"], **counts, "smc_bytes": 2048}],
        "need_restart": [],
    }, status
    for words in ("6379,8000-8099", "8022", "192.0.2.0/24", "2 on SMC-D, 0 on SMC-R, 1 on TCP"):
        assert f" {words}\n" in text, text
    assert [me()["command"], "1", "2", "0", "1", "2K"] in map(str.split, text.splitlines()), text


def test_status_names_just_the_listeners_that_a_restart_helps(net):
    with fresh_namespace(net) as inside:
        early = [plain_listener(7001), plain_listener(7002, "::1")]
        _excluded, _not_enabled = plain_listener(7003), plain_listener(9000)
        smcctl("enable", "7000-7010")
        smcctl("exclude", "add", "7003")
        _late = plain_listener(7004)
        assert need_restart() == need_restart(**NOBODY) == [(LOOPBACK, 7001), ("::1", 7002)]
        assert "[::1]:7002      {command}/{pid}\n".format(**me()) in smcctl("status")
        assert info(connected(inside, early[0])[0]).mode == Mode.TCP
        early[0].close()
        restarted = socket.create_server((LOOPBACK, 7005))
        inside.pair(restarted)
        assert need_restart() == [("::1", 7002)]


@needs(kernel=other_than("fast"))
def test_status_tells_mptcp_listeners_apart(net):
    with fresh_namespace(net) as inside:
        _early = plain_listener(7001, protocol=socket.IPPROTO_MPTCP)
        smcctl("enable")
        late = plain_listener(7002, protocol=socket.IPPROTO_MPTCP)
        inside.pair(late)
        (entry,) = listing("status")["need_restart"]
    assert (entry["local_port"], entry["processes"]) == (7001, [me()]), entry


def test_status_fits_one_screen(net):
    with fresh_namespace(net):
        ports = range(7000, 7400, 2)
        _listeners = [plain_listener(port) for port in ports]
        smcctl("enable", ",".join(map(str, ports)))
        holders = []
        for number in range(8):
            link = Path(f"/tmp/sleeper{number}")
            link.symlink_to("/usr/bin/cat")
            with plain_listener(7000 + 2 * number, "::1") as sock:
                holders.append(subprocess.Popen([link], stdin=subprocess.PIPE, stderr=sock))
            link.unlink()
        text, status = smcctl("status"), listing("status")
    lines = text.splitlines()
    assert len(lines) < SCREEN_LINES and max(map(len, lines)) <= SCREEN_COLUMNS, text
    assert "and 3 more" in text and "and 195 more" in text, text
    assert (len(status["programs"]), len(status["need_restart"])) == (8, len(ports)), status


def test_ss_and_stats_cover_all_namespaces(net):
    def carry(inside, count):
        listener = inside.listener()
        client, server = inside.connect(listener), inside.accept(listener)
        client.sendall(bytes(count))
        read_exactly(server, count)
        return client, server

    name = 'a "b"'
    kept = [net.pair()]
    with fresh_namespace(net) as inside:
        kept.append(carry(inside, 111))
        inode = os.stat("/proc/self/ns/net").st_ino
        _inhabitant = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    unnamed = f"net:[{inode}]"
    with named_namespace(name) as entered, named_namespace("host"):
        with entered():
            kept.append(carry(Net(net.stack, LOOPBACK), 222))
            # The result doesn't depend on where the command runs.
            entries = listing("ss", "--all-namespaces", "--transport", "smc-d")
        table, text = smcctl("ss", "-A"), smcctl("stats", "-A")
        stats, samples = listing("stats", "--all-namespaces"), metrics("--all-namespaces")

    assert [one["namespace"] for one in entries] == [*["host"] * 2, name, name, unnamed, unnamed]
    inodes = [{os.fstat(sock.fileno()).st_ino for sock in kept[index]} for index in (0, 2, 1)]
    assert [{one["inode"] for one in entries[at : at + 2]} for at in (0, 2, 4)] == inodes
    assert all(me() in one["processes"] for one in entries), entries
    assert entries[-1]["namespace_inode"] == inode
    assert table.startswith("NAMESPACE ") and table.count(f"\n{unnamed} ") == 2, table
    assert len(listing("ss", "--transport", "smc-d")) == 2

    sent = {one["namespace"]: one["transports"]["SMC-D"]["sent_bytes"] for one in stats}
    assert (len(stats), len(sent), sent[unnamed], sent[name]) == (4, 4, 111, 222), sent
    for namespace, count in sent.items():
        assert total(samples, "smc_sent_bytes_total", namespace=namespace) == count
        assert f"Namespace {namespace}\n" in text, text
    for command in ("ss", "stats"):
        assert_refused([command, "--all-namespaces"], 1, "root or CAP_SYS_ADMIN", **NOBODY)


def test_plain_peer_is_no_fallback_and_the_cap_is_a_metric(net):
    cap = sysctls.read("max_memory")
    with fresh_namespace(net) as inside:
        connected(inside, plain_listener(0))
        stats, samples, text = listing("stats"), metrics(), smcctl("stats")
    assert stats["fallbacks"] == samples["smc_fallbacks_total"] == [], stats
    assert [(one["role"], one["count"]) for one in stats["plain_peers"]] == [("client", 1)]
    assert total(samples, "smc_plain_peers_total", role="client", code="0x03010000") == 1
    assert "With plain TCP peers: 1 as client, 0 as server\n" in text, text
    assert total(samples, "smc_memory_limit_bytes") == stats["memory"]["limit_bytes"] == cap


def test_doctor_says_what_a_real_client_gets(net):
    def real_client_uses_smc():
        with socket.create_connection(address):
            entries = listing("ss", "--transport", "smc-d")
            return any(one["peer_port"] == port and one["processes"] for one in entries)

    def answers(findings=None):
        findings = findings or doctor(*address)
        return [one for one in findings if one["check"] in ("client", "handshake")]

    with fresh_namespace(net) as inside:
        listener = inside.listener(64)
        address = _, port = listener.getsockname()
        reached = f"{LOOPBACK}:{port} is reached over SMC-D"
        client, under_run = answers()
        assert f"gets TCP, since port {port} is not enabled" in client["text"], client
        assert under_run["text"] == f"under `smcctl run`, {reached}", under_run
        assert not real_client_uses_smc()
        findings = json.loads(smcctl("run", "smcctl", "doctor", "--json", *address))
        assert [one["text"] for one in answers(findings)] == [reached]

        subprocess.check_output(client["fix"].split("`")[1].split())
        assert [one["text"] for one in answers()] == [reached] and real_client_uses_smc()

        for exclusion in (port, f"{LOOPBACK}/32"):
            smcctl("exclude", "add", exclusion)
            (finding,) = answers()
            assert finding["verdict"] == "problem" and "is excluded" in finding["text"], finding
            assert "smcctl exclude remove" in finding["fix"] and not real_client_uses_smc()
            smcctl("exclude", "remove", exclusion)


def test_commands_take_service_names_and_host_port(net):
    with fresh_namespace(net):
        ports = listing("enable", "Redis;http-alt", "--port", "postgres 22", "-p", "80 - 81")
        assert ports == {"ports": "22,80-81,5432,6379,8080"}
        assert listing("disable", "ssh") == {"ports": "80-81,5432,6379,8080"}
        _listeners = [plain_listener(6379), plain_listener(6379, "::1"), plain_listener(8080)]
        _other = plain_listener(5432)
        listed = listing("ss", "--port", "redis", "--port", "8080")
        assert sorted(one["local_port"] for one in listed) == [6379, 6379, 8080]
        for typed in [
            [LOOPBACK, 6379],
            [LOOPBACK, "REDIS"],
            [f" {LOOPBACK}  redis "],
            [f"{LOOPBACK}:redis"],
            [LOOPBACK, "--port", "redis"],
            [f"redis://user:secret@{LOOPBACK}/0"],
            ["::1", 6379],
            ["[::1]", "redis"],
            ["redis://[::1]"],
        ]:
            assert ":6379 is reached over SMC-D\n" in smcctl("doctor", *typed), typed


if __name__ == "__main__":
    main(globals(), needs=needs(transport="d"))
