#!/usr/bin/env python3
"""`smcctl verify` passes a good pair of hosts, fails a bad one, and restores what it takes down.

The cases that need a peer run in both guests, and the server's guest listens.
"""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from lib.cases import needs, other_than
from lib.harness import main
from lib.links import bytes_carried
from lib.peer_guest import HOST, IS_RS, IS_SERVER, PEER, ControlConnection
from lib.smcctl import NOBODY, assert_refused, attempt, smcctl
from lib.sockets import new_socket
from lib.sysctls import ip
from lib.utils import eventually

SIDES = ("listener", "initiator")
SIDE = "listener" if IS_SERVER else "initiator"
INTEGRITY = ("connect", "write sizes", "many at once", "half closes", "short lives")
BENCHMARK = ("round trips", "one stream", "streams")
SHORT = ("--seconds", "0.2", "--streams", "3")
ONLY_FAILOVER = () if IS_SERVER else ("--only", "failover")
IFF_UP = 1

one_guest = needs(feature=other_than("peer"), transport="d")
two_guests = needs(feature="peer")
# The C module survives no failover but the removal of its server's device.
two_of_ours = two_guests + needs(feature=other_than("c_peer"))


def last_logged():
    """The module's log says why a link went down."""
    return subprocess.check_output(["dmesg"], text=True).splitlines()[-12:]


class Run:
    """One end of a run, in a process group of its own."""

    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            ["smcctl", "verify", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )
        self.output, self.start = "", time.monotonic()

    def lines(self):
        for line in self.process.stdout:
            assert line[:-1].isprintable(), line
            print(f"# {time.monotonic() - self.start:5.1f} s  {line}", end="", flush=True)
            self.output += line
            yield line

    def await_line(self, words):
        assert any(words in line for line in self.lines()), f"no line has {words!r}"

    def finish(self, exit_code):
        list(self.lines())
        assert self.process.wait() == exit_code, (self.process.returncode, last_logged())
        return self.output


def listen(port, *options):
    run = Run("--listen", "--port", port, *options)
    run.await_line("waiting on port")
    return run


def initiate(host, port, *options):
    path = Path(tempfile.mkdtemp(), "report.json")
    run = Run(host, "--port", port, "--report", path, *SHORT, *options)
    run.report = lambda: json.loads(path.read_text())
    return run


def start_both(line, port, *options):
    """Starts this guest's end, with these options."""
    run = listen(port, "--from", PEER, *options) if IS_SERVER else None
    line.swap()
    return run or initiate(PEER, port, *options)


def checks(report, *names):
    found = [check for check in report["checks"] if check["check"] in names]
    assert {check["check"] for check in found} == set(names), report["checks"]
    return found


def verdicts(report, *names):
    return {check["verdict"] for check in checks(report, *names)}


def is_up(interface):
    return bool(int(Path("/sys/class/net", interface, "flags").read_text(), 16) & IFF_UP)


def times_down():
    counts = [Path(f"/sys/class/net/eth{n}/carrier_down_count") for n in range(2)]
    return [int(count.read_text()) for count in counts]


def configuration():
    """Addresses, routes and static neighbours, without those that IPv6 makes for itself."""
    commands = ["-o address show scope global", "-4 route show table all", "-6 route show"]
    commands += ["neighbour show nud permanent"]
    shown = [subprocess.check_output(["ip", *it.split()], text=True) for it in commands]
    return sorted(line for line in "".join(shown).splitlines() if "fe80:" not in line)


@contextmanager
def eth1_is_restored():
    """Gives eth1 one of each thing that the kernel deletes when an interface goes down."""
    own = f"2001:db8::{HOST.rpartition('.')[2]}"
    ip(
        f"address replace {own}/64 dev eth1 nodad",
        f"route replace 2001:db8:1::/64 via 2001:db8::99 dev eth1 src {own}",
        "route replace 203.0.113.1 dev eth1",
        "route replace 198.51.100.0/24 via 203.0.113.1 dev eth1 table 7",
        "neighbour replace 192.0.2.99 lladdr 02:00:00:00:00:99 dev eth1",
    )
    before = configuration()
    yield
    eventually(configuration, before)
    assert is_up("eth1")


def settings():
    files = Path("/proc/sys/net/smc").iterdir()
    return {file.name: file.read_text() for file in files if file.name != "used_memory"}


def assert_describes(host, facts):
    before, after = host["before"], host["after"]
    assert facts.items() <= before.items(), (facts, before)
    assert len(before["module_build_id"]) == 40, before
    for n in range(2):
        adapter = before["adapters"][f"rxe{n}"]
        port = adapter["ports"]["1"]
        assert adapter["driver"] == "rxe" and port["gid_kinds"] == ["RoCE v2"], adapter
        assert port["interfaces"] == [{"name": f"eth{n}", "mtu": "1500"}], port
    assert before["settings"]["ueid"] == ["SMC-RS-LAB"] and before["settings"]["net.smc"]["rmem"]
    assert {"rxe0", "rxe1"} <= {device["device"] for device in after["state"]["devices"]}
    assert {"client", "server"} == {link["role"] for link in after["state"]["links"]}
    assert before["state"]["stats"] != after["state"]["stats"]
    assert any("smc" in line for line in after["kernel_log"]), after["kernel_log"]


@two_guests
def test_run_passes_and_changes_nothing(net):
    line = ControlConnection(0, 7100)
    # The control connection and the benchmark's baseline must be TCP even so.
    if IS_RS:
        smcctl("enable", "7101-7103")
    before = times_down(), configuration(), settings()
    carried = sum(bytes_carried(f"eth{n}") for n in range(2))
    run = start_both(line, 7101)
    assert "All that ran has passed" in run.finish(0)
    assert (times_down(), configuration(), settings()) == before
    carried = sum(bytes_carried(f"eth{n}") for n in range(2)) - carried

    ours = {
        "module": "smc_rs" if IS_RS else "smc",
        "kernel": os.uname().release,
        "architecture": os.uname().machine,
        "page_size": os.sysconf("SC_PAGESIZE"),
    }
    theirs = line.swap(ours)
    if IS_SERVER:
        return
    report = run.report()
    assert report["finished"] and report["passed"]
    assert verdicts(report, *INTEGRITY, *BENCHMARK) == {"passed"}
    assert verdicts(report, "failover") == {"not run"}
    for name in INTEGRITY:
        found = [(it["host"], it["figures"]["transport"]) for it in checks(report, name)]
        assert found == [(side, "SMC-R") for side in SIDES], found
    assert 50 << 20 < sum(it["figures"]["bytes"] for it in checks(report, *INTEGRITY)) < carried
    for check in checks(report, *BENCHMARK):
        assert list(check["figures"]) == ["SMC-R", "TCP"], check
        assert all(number > 0 for it in check["figures"].values() for number in it.values()), check
    assert_describes(report["initiator"], ours)
    assert_describes(report["listener"], theirs)


@two_guests
def test_fallback_fails_with_its_reason(net):
    line = ControlConnection(0, 7110)
    if IS_RS:
        smcctl("exclude", "add", "7112-7113")
    run = start_both(line, 7111)
    output = run.finish(1)
    assert f"at the {SIDE}, a connection fell back to TCP: " in output
    assert "2 checks failed" in output and "(0x7f150000)" in output
    if not IS_SERVER:
        report = run.report()
        assert report["finished"] and not report["passed"]
        assert verdicts(report, "connect") == {"failed"}
        assert verdicts(report, *INTEGRITY[1:], *BENCHMARK) == {"not run"}
    line.swap()


@two_guests
def test_interface_is_refused(net):
    """The listener waits on, and gives up at its time-out."""
    line = ControlConnection(0, 7120)
    before = times_down()
    assert_refused(["verify", "--listen", "--take-down", "lo"], 1, "lo has no RDMA port")
    assert_refused(["verify", "--listen", "--take-down", " ETH1 "], 1, "needs root", **NOBODY)
    run = listen(7121, "--timeout", 10) if IS_SERVER else None
    line.swap()
    if run:
        assert "still waiting" in run.finish(1)
    else:
        arguments = ["verify", PEER, "--port", 7121, "--take-down", "eth0"]
        assert_refused(arguments, 1, "eth0 carries the control connection", cwd="/tmp")
    assert times_down() == before
    line.swap()


@two_of_ours
def test_failover_restores_the_interface(net):
    line = ControlConnection(0, 7130)
    eth0, eth1 = times_down()
    with eth1_is_restored():
        run = start_both(line, 7131, "--take-down", "eth1", *ONLY_FAILOVER)
        run.finish(0)
    assert times_down() == [eth0, eth1 + 1]
    if not IS_SERVER:
        found = [(it["host"], it["figures"]["port"]) for it in checks(run.report(), "failover")]
        assert found == [(side, "rxe1/1") for side in SIDES], found
    line.swap()


@two_of_ours
def test_cable_is_pulled_and_then_the_run_is_killed(net):
    """The listener's turn comes first. The initiator is killed while its interface is down."""
    line = ControlConnection(0, 7140)
    if IS_SERVER:
        run = start_both(line, 7141, "--pull-cable")
        run.await_line("pull the cable of rxe0/1 or rxe1/1 now")
        ip("link set eth1 down")
        run.await_line("plug the cable in again")
        ip("link set eth1 up")
        assert "the control connection was lost" in run.finish(1)
    else:
        with eth1_is_restored():
            run = start_both(line, 7141, "--take-down", "eth1", *ONLY_FAILOVER)
            run.await_line("failover")
            eventually(lambda: is_up("eth1"), False, timeout=60)
            os.killpg(run.process.pid, signal.SIGKILL)
            run.finish(-signal.SIGKILL)
        report = run.report()
        assert not report["finished"] and not report["passed"]
        (check,) = checks(report, "failover")
        assert (check["host"], check["verdict"]) == ("listener", "passed"), check
    line.swap()


def relay(kind, port, target, spoiled=None):
    """Passes connections on. In each, it flips a bit of the client's byte at offset `spoiled`."""

    def copy(source, sink, spoiled):
        offset = 0
        with suppress(OSError):
            while data := bytearray(source.recv(1 << 18)):
                if spoiled is not None and 0 <= spoiled - offset < len(data):
                    data[spoiled - offset] ^= 1
                offset += len(data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def serve():
        while True:
            client, server = listener.accept()[0], new_socket(kind, socket.AF_INET)
            server.connect((HOST, target))
            for ends in (client, server, spoiled), (server, client, None):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=copy, args=ends, daemon=True).start()

    listener = new_socket(kind, socket.AF_INET)
    listener.bind((HOST, port))
    listener.listen()
    threading.Thread(target=serve, daemon=True).start()


@one_guest
def test_one_wrong_bit_fails(net):
    """The bit is in the last of the first connection's 1000 bytes, which follow its seed."""
    relay("tcp", 7210, 7200)
    relay("af_smc", 7211, 7201, spoiled=8 + 999)
    relay("af_smc", 7202, 7212)
    listener, initiator = listen(7200), initiate(HOST, 7210)
    for run in listener, initiator:
        assert "1 check failed" in run.finish(1)
    report = initiator.report()
    spoiled, intact = checks(report, "connect")
    assert (spoiled["verdict"], intact["verdict"], report["passed"]) == ("failed", "passed", False)
    assert "at the listener, byte 999 of a stream is" in spoiled["text"], spoiled


@one_guest
def test_failover_without_a_second_link_fails(net):
    """This run is over IPv6, with `--json` and the default name for the report."""
    listener = listen(7220, "--pull-cable")
    with tempfile.TemporaryDirectory() as directory:
        done = attempt(
            "verify", " [::1] ", "-p", " 7220", "--json", "--only", "FAILOVER", cwd=directory
        )
        (path,) = Path(directory).glob("*")
        report = json.loads(path.read_text())
    assert "pull the cable" not in listener.finish(1)
    assert done.returncode == 1 and json.loads(done.stdout) == report["checks"], done
    assert verdicts(report, "connect") == {"passed"}
    assert verdicts(report, *INTEGRITY[1:], *BENCHMARK) == {"not run"}
    asked, not_asked = checks(report, "failover")
    assert asked["verdict"] == "failed" and "fewer than two RDMA ports" in asked["text"], asked
    assert not_asked["verdict"] == "not run", not_asked


def greeting(seconds=1, version=1):
    load = {"seconds": seconds, "streams": 2}
    return json.dumps({"smcctl_verify": version, "greeting": {"load": load}}).encode() + b"\n"


def say(port, message, source=HOST):
    """Returns all that the listener answers."""
    answer = b""
    with socket.create_connection((HOST, port), source_address=(source, 0)) as sock:
        with suppress(OSError):
            sock.sendall(message)
            sock.shutdown(socket.SHUT_WR)
            while data := sock.recv(1 << 16):
                answer += data
    return answer


@one_guest
def test_listener_distrusts_its_peer(net):
    run = listen(7230, "--from", HOST)
    assert say(7230, greeting(), source="127.0.0.1") == b""
    for stray in b"", b"GET / HTTP/1.0\r\n\r\n", b"[" * (1 << 20), greeting(version=2):
        assert b"host_name" not in say(7230, stray)
        run.await_line("still waiting")
    say(7230, greeting(seconds=1e30))
    assert "beyond the limits" in run.finish(1)

    run = listen(7230)
    say(7230, greeting() + b"null\n" + json.dumps({"failed": "\x1b[2J"}).encode() + b"\n")
    output = run.finish(1)
    assert r"at the initiator, \u{1b}[2J" in output and "control connection was lost" in output


@one_guest
def test_bad_arguments(net):
    os.chdir(tempfile.mkdtemp())
    for arguments, exit_code, words in [
        ([], 2, "<HOST|--listen>"),
        ([HOST, "--listen"], 2, "cannot be used with"),
        ([f"{HOST}:7609"], 2, "any port with --port"),
        ([" "], 2, "invalid host"),
        ([HOST, "--port", "65534"], 2, "from 1 to 65533"),
        ([HOST, "--seconds", "31"], 2, "from 0.1 to 30"),
        ([HOST, "--streams", "0"], 2, "from 2 to 64"),
        ([HOST, "--from", HOST], 2, "cannot be used with"),
        (["--listen", "--from", "db1"], 2, "give an address"),
        (["--listen", "--report", "file"], 2, "cannot be used with"),
        (["--listen", "--take-down", "lo", "--pull-cable"], 2, "cannot be used with"),
        (["--listen", "--take-down", "eth\x1b"], 1, "there is no interface"),
        ([HOST, "--report", "."], 1, "not a regular file"),
        ([HOST, "--report", "missing/file"], 1, "cannot write missing/file"),
        ([HOST, "--port", "7240"], 1, "is `smcctl verify --listen` running there?"),
    ]:
        assert_refused(["verify", *arguments], exit_code, words)
    assert not os.listdir()
    assert "timed out" in listen(7240, "--timeout", "0.1").finish(1)


def load_diag():
    """The lab keeps the kernel from loading this part of the C module by itself."""
    if not IS_RS:
        subprocess.check_call(["modprobe", "smc_diag"])


if __name__ == "__main__":
    main(globals(), setup=load_diag)
