#!/usr/bin/env python3
"""smcctl's listings are true, and its refusals are one clear line. Runs on soft-RoCE.

It reloads the module, and tries the C module too.
"""

import fcntl
import json
import os
import pty
import re
import signal
import socket
import struct
import subprocess
import termios
from contextlib import contextmanager
from pathlib import Path

from lib.cases import BUILT, needs
from lib.harness import main
from lib.smc_info import connected
from lib.smcctl import NOBODY, assert_refused, attempt, doctor, entry_of, listing, smcctl
from lib.sockets import read_exactly
from lib.sysctls import ip
from lib.utils import await_unread, eventually
from smcctl_reports import metrics, total

LISTINGS = ("ss", "stats", "links", "devices", "ueid", "pnet")
CHANGES = ("enable", "disable", "exclude", "drain", "unload", "save", "restore")
OTHERS = ("run", "status", "top", "doctor", "verify", "completion", "manual")
COMMANDS = (*LISTINGS, *CHANGES, *OTHERS)
LAB_EID = "SMC-RS-LAB"


def assert_has(entry, **expected):
    assert expected.items() <= entry.items(), entry


def test_ss_describes_a_connection(net):
    listener = net.listener()
    client, server = net.connect(listener), net.accept(listener)
    client.sendall(bytes(5000))
    await_unread(server, 5000)
    read_exactly(server, 2000)
    port, me = listener.getsockname()[1], Path("/proc/self/comm").read_text().strip()
    common = {"state": "established", "transport": "SMC-R", "rdma_device": "rxe0", "reason": None}
    common |= {"local_address": net.host, "peer_address": net.host, "receive_buffer": 16384}
    common |= {"processes": [{"pid": os.getpid(), "command": me}], "uid": 0}
    assert_has(entry_of(client), **common, bytes_sent=5000, bytes_received=0)
    assert_has(entry_of(server), **common, bytes_received=5000, bytes_unread=3000)
    assert_has(entry_of(server, **NOBODY), transport="SMC-R", processes=[])

    heading, first, *rest = map(str.split, smcctl("ss", "-p", port).splitlines())
    assert heading[:5] == ["STATE", "LOCAL", "PEER", "PROCESS", "TRANSPORT"] and len(rest) == 2
    assert first[:5] == ["listening", f"{net.host}:{port}", "-", f"{me}/{os.getpid()}", "-"]
    assert any(row[4:7] == ["SMC-R", "0", "4.9K"] and row[8] == "2.9K/16K" for row in rest), rest
    for typed, count in [("SMC-R", 2), ("smcr", 2), ("Smc-D", 0), ("tcp", 0)]:
        assert len(listing("SS", "--port", port, "--transport", typed)) == count


def test_ss_with_ipv6_and_many_sockets(net):
    listener = net.new(socket.AF_INET6)
    listener.bind(("::1", 0))
    listener.listen()
    client, _ = net.pair(listener)
    assert_has(entry_of(client), local_address="::1", peer_address="::1", transport="SMC-R")
    assert f"[::1]:{listener.getsockname()[1]} " in smcctl("ss")
    # They fill several parts of a dump.
    ports = {(sock := net.listener()).getsockname()[1]: sock for _ in range(700)}
    assert ports.keys() <= {one["local_port"] for one in listing("ss")}


def test_a_process_s_name_is_escaped(net):
    client, _ = net.pair()
    Path("/proc/self/comm").write_bytes(b"a\x1b[1m\n\\\xff\xe2\x80\xae\xc3\xa9")
    expected = r"a\u{1b}[1m\n\\\xff\u{202e}é"
    assert entry_of(client)["processes"][0]["command"] == expected
    assert expected in smcctl("ss") and expected in smcctl("top", "-n1", "-i.1")


def test_top_puts_the_busiest_first(net):
    idle, (client, server) = net.pair(), net.pair()
    words = ["smcctl", "top", "--json", "--interval", "0.2s"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as top:
        frames = map(json.loads, top.stdout)
        assert not any(one["bytes_sent_per_second"] for one in next(frames))
        client.sendall(bytes(30_000))
        read_exactly(server, 30_000)
        busy = next(frame for frame in frames if any(one["bytes_sent_per_second"] for one in frame))
        top.stdout.close()
        assert top.wait() == -signal.SIGPIPE
    sender = next(one for one in busy[:2] if one["local_port"] == client.getsockname()[1])
    assert 0 < sender["bytes_sent_per_second"] <= 30_000 / 0.2 and len(busy) >= 2 + len(idle)


def test_top_fits_a_terminal(net):
    pairs = [net.pair() for _ in range(3)]
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 5, 200, 0, 0))
    subprocess.check_call(["smcctl", "top", "--count", "1", "--interval", "0.1"], stdout=terminal)
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 4096)
    assert shown.startswith(b"\x1b[H") and shown.count(b"\n") == 4, shown
    assert f"{2 * len(pairs)} SMC-R".encode() in shown, shown


def test_stats_count_in_every_format(net):
    before = listing("stats")
    listener = net.listener()
    client, server = net.connect(listener), net.accept(listener)
    client.sendall(bytes(12345))
    read_exactly(server, 12345)
    connected(net, socket.create_server((net.host, 0)))
    after = listing("stats", **NOBODY)
    was, now = (stats["transports"]["SMC-R"] for stats in (before, after))
    grown = {name: now[name] - was[name] for name in now}
    assert_has(grown, client_connections=1, server_connections=1, sends=1)
    assert_has(grown, sent_bytes=12345, received_bytes=12345)
    assert after["transports"]["SMC-D"] == before["transports"]["SMC-D"]
    assert after["memory"]["in_use_bytes"] >= 2 * 16384

    samples = metrics()
    assert total(samples, "smc_sent_bytes_total", transport="SMC-R") == now["sent_bytes"]
    assert total(samples, "smc_plain_peers_total", reason="the peer does not offer SMC") > 0
    assert total(samples, "smc_memory_bytes", state="in_use") >= 2 * 16384
    text = smcctl("stats")
    assert re.search(rf"Bytes sent +0 +{now['sent_bytes']}\n", text) and "cached" in text, text

    client.close()
    server.close()
    eventually(lambda: listing("stats")["memory"]["cached_bytes"] > 0)


def test_devices_and_links(net):
    client, _ = net.pair()
    (device,) = listing("devices")
    assert_has(device, transport="SMC-R", device="rxe0", port=1, state="active", interface="lo")
    links = listing("links", **NOBODY)
    assert sorted(link["role"] for link in links if link["connections"]) == ["client", "server"]
    assert device["links"] == len(links)
    for link in links:
        assert_has(link, device="rxe0", state="active")
    assert all(link["group"] in smcctl("links") for link in links)
    assert smcctl("devices").splitlines()[1].split()[:5] == ["SMC-R", "rxe0", "1", "active", "lo"]


@needs(kernel=BUILT)
def test_ism_devices_and_links(net):
    subprocess.check_call(["insmod", f"{os.environ['SMC_TEST_MODULES']}/fake_ism.ko"])
    client, server = connected(net)
    assert_has(listing("devices")[0], transport="SMC-D", device="ism0")
    assert_has(entry_of(client), transport="SMC-D", rdma_device=None)
    assert sum(one["connections"] for one in listing("links") if one["transport"] == "SMC-D") == 2
    subprocess.check_call(["rmmod", "fake_ism"])


def test_doctor_notes_a_port_that_is_down(net):
    ip("link add spare type dummy")
    subprocess.check_call("rdma link add rxe1 type rxe netdev spare".split())
    (finding,) = (one for one in doctor() if "rxe1" in one["text"])
    samples = metrics()
    subprocess.check_call("rdma link delete rxe1".split())
    ip("link delete spare")
    assert finding["text"].endswith("is down") and "ip link set spare up" in finding["fix"], finding
    assert [total(samples, "smc_rdma_port_up", device=name) for name in ("rxe0", "rxe1")] == [1, 0]


def test_doctor_warns_of_soft_roce(net):
    (finding,) = (one for one in doctor() if "slower than TCP" in one["text"])
    assert_has(finding, verdict="note", text="soft-RoCE (rxe0) is slower than TCP")


def test_user_eids(net):
    for typed in ("lower-case.1", " Padded ", "x" * 32, "LOWER-case.1"):
        smcctl("UEID", "Add", typed)
    names = [LAB_EID, "LOWER-CASE.1", "PADDED", "X" * 32]
    assert listing("ueid", **NOBODY) == smcctl("ueid", "list").split() == names
    assert_refused(["ueid", "add", "fifth"], 1, "four user EIDs")
    smcctl("ueid", "remove", "padded")
    assert_refused(["ueid", "remove", "padded"], 1, "no user EID PADDED")
    smcctl("ueid", "flush")
    smcctl("ueid", "flush")
    assert listing("ueid") == []
    smcctl("ueid", "add", LAB_EID)


def test_pnet_ids(net):
    for _ in range(2):
        smcctl("pnet", "add", "net1", "--interface", "LO", "--device", "Rxe0")
    assert sorted(listing("pnet", **NOBODY), key=lambda entry: not entry["interface"]) == [
        {"pnet_id": "NET1", "interface": "lo", "device": None, "port": None},
        {"pnet_id": "NET1", "interface": None, "device": "rxe0", "port": 1},
    ]
    assert listing("devices")[0]["pnet_id"] == "NET1" and "NET1" in smcctl("pnet", "show")
    assert_refused(["pnet", "add", "net2", "-i", "lo"], 1, "it has NET1 already")
    assert_refused(["pnet", "add", "net2", "-i", "eth9"], 1, "no interface 'eth9'; there are: lo")
    assert_refused(["pnet", "add", "net2", "-d", "\x1b"], 1, "there are: rxe0")
    smcctl("pnet", "remove", "Net1")
    assert_refused(["pnet", "remove", "net1"], 1, "no PNET ID NET1")
    smcctl("pnet", "add", "net2", "-i", "lo")
    smcctl("pnet", "flush")
    assert listing("pnet") == []


def test_bad_arguments(net):
    for arguments, words in [
        (["frobnicate"], "frobnicate"),
        (["ss", "--frobnicate"], "--frobnicate"),
        (["ss", "-t", "udp"], "smc-d, smc-r, tcp"),
        (["run"], "<COMMAND>"),
        *((["enable", ports], "80,443") for ports in ("", ",", "65536", "9-1", "1,024", "web")),
        *((["top", "-i", seconds], "seconds") for seconds in ("0", "nan", "1e99", "soon")),
        (["top", "-n", "0"], "--count"),
        *((["doctor", at], "db1:5432") for at in ("db1", ":80", "::1", "db1:0", "db1:70000")),
        *((["ueid", "add", eid], "an EID has") for eid in ("", ".a", "a b", "x" * 33, "é")),
        (["ueid", "add", "\x1b]0;title\x07\n\nsecond line"], r"\u{1b}"),
        (["ueid", "add", b"\xff"], "UTF-8"),
        (["pnet", "add", "net1"], "--interface"),
        (["pnet", "add", "net-1", "-i", "lo"], "a PNET ID has"),
        (["pnet", "add", "net1", "-d", "rxe0", "-p", "3"], "--port"),
        (["stats", "--prometheus", "--json"], "not both"),
        *(
            (["doctor", *at], "db1:5432")
            for at in (["db1:80", "80"], ["a", "1", "2"], ["a", "web"])
        ),
        (["drain", "--port", ""], "80,443"),
        (["drain", "--port", "\x1b[2Jx"], r"\u{1b}"),
        (["enable", "redis-6380"], "no service 'redis-6380'"),
        (["enable", "22-http"], "80,443"),
        *(([command, "--timeout=-1"], "seconds") for command in ("drain", "unload")),
    ]:
        assert_refused(arguments, 2, words)


def test_typing_errors_get_the_right_word(net):
    for arguments, word in [
        (["unlaod"], "unload"),
        (["statuss"], "status"),
        (["ueid", "remvoe", "a"], "remove"),
        (["drain", "--timeuot", "1"], "--timeout"),
        (["run", "--requier", "true"], "--require"),
        (["ss", "--transport", "tcpp"], "tcp"),
        (["enable", "80,reddis"], "redis"),
        (["doctor", "localhost", "postgresq"], "postgresql"),
    ]:
        assert_refused(arguments, 2, f"did you mean '{word}'?")


def test_missing_privilege(net):
    changes = ["enable", "disable", "ueid add a", f"ueid remove {LAB_EID}", "ueid flush"]
    for change in [*changes, "pnet add a -i lo", "pnet remove a", "pnet flush"]:
        assert_refused(change.split(), 1, "needs root or CAP_NET_ADMIN", **NOBODY)
    assert listing("ueid") == [LAB_EID]


def test_output_that_cannot_be_written(net):
    with open("/dev/full", "w") as full:
        done = subprocess.run(["smcctl", "devices"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr, done


def test_help_manual_and_completion(net):
    manual, overview = smcctl("manual"), smcctl("--help")
    for command in COMMANDS:
        assert re.search(rf"Examples:\n.*smcctl {command}", smcctl(command, "--help")), command
        assert f'.SS "smcctl {command}' in manual and f"  {command} " in overview, command
    assert ".SH DESCRIPTION\nSMC " in manual and "/etc/" in manual.partition(".SH FILES")[2]
    assert attempt().returncode == 2
    script = "source <(smcctl completion BASH); COMP_WORDS=(smcctl do) COMP_CWORD=1"
    script += '; _smcctl smcctl do smcctl; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script]) == b"doctor\n"


@contextmanager
def in_place_of_smc_rs(*modules):
    subprocess.check_call(["rmmod", "smc_rs"])
    for module in modules:
        subprocess.check_call(["insmod", Path(os.environ["SMC_C_KO"]).with_stem(module)])
    try:
        yield
    finally:
        for module in reversed(modules):
            eventually(
                lambda module=module: subprocess.call(["rmmod", module], stderr=subprocess.DEVNULL),
                0,
            )
        subprocess.check_call(["smc-load"])


def assert_run_warns_or_refuses(words):
    program = ["sh", "-c", 'echo "$0"; exit 7', "--require"]
    done = attempt("run", *program)
    assert (done.returncode, done.stdout) == (7, "--require\n"), done
    assert done.stderr.startswith("smcctl: warning: the program starts on TCP: "), done
    assert done.stderr.count("\n") == 1 and words in done.stderr, done
    assert_refused(["run", "--require", *program], 125, words)


def test_missing_module(net):
    with in_place_of_smc_rs():
        for command in (*LISTINGS, "enable", "top"):
            assert_refused([command], 1, "not loaded; try `modprobe smc_rs`")
        assert_run_warns_or_refuses("not loaded")
        assert "not loaded" in smcctl("disable") and listing("disable", 80) == {"ports": ""}
        assert "not loaded" in smcctl("status") and listing("status")["module"] is None
        kernel, module = doctor()
        assert_has(kernel, check="kernel", verdict="ok")
        assert_has(module, check="module", verdict="problem")
        assert module["fix"].startswith("install it") and module["fix"].endswith("modprobe smc_rs")


def test_doctor_names_the_kernel_s_missing_options(net):
    os.unshare(os.CLONE_NEWNS)
    subprocess.check_call(["mount", "-t", "tmpfs", "tmpfs", "/boot"])
    options = "MODULES=y NET=y INET=y IPV6=y INFINIBAND=y DIBS=m SMC=y".split()
    Path(f"/boot/config-{os.uname().release}").write_text("".join(f"CONFIG_{o}\n" for o in options))
    with in_place_of_smc_rs():
        fixes = [one["fix"] for one in doctor() if one["fix"]]
    assert fixes == [
        "build it with CONFIG_RUST=y CONFIG_SMC=m",
        "build it with CONFIG_KPROBES=y CONFIG_SECURITY_NETWORK=y",
    ]


@needs(kernel=BUILT)
def test_c_module(net):
    with in_place_of_smc_rs("smc", "smc_diag"):
        assert_run_warns_or_refuses("C module is loaded")
        assert_refused(["drain"], 1, "C module is loaded")
        assert smcctl("unload") == "smc_rs is not loaded\n" and listing("status")["module"] == "smc"
        assert_refused(["enable"], 1, "C module is loaded")
        assert "modprobe -r smc_diag smc" in doctor()[-1]["fix"]
        smcctl("ueid", "add", LAB_EID)
        with net.listener() as listener:
            client, server = connected(net, listener)
        with client, server:
            assert_has(entry_of(client), transport="SMC-R", local_address=net.host, bytes_sent=None)
            assert listing("stats")["transports"]["SMC-R"]["client_connections"] == 1
            assert {link["eid"] for link in listing("links")} == {LAB_EID}
            assert_has(listing("devices")[0], device="rxe0", interface="lo", state="active")
        smcctl("pnet", "add", "net1", "-i", "lo", "-d", "rxe0")
        assert [entry["pnet_id"] for entry in listing("pnet")] == ["NET1", "NET1"]


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"))
