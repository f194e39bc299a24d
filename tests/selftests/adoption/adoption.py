#!/usr/bin/env python3
"""`smcctl run` and `smcctl enable` give unchanged programs SMC sockets, and no others.

It reads the kernel's list of probes, and reloads the module.
"""

import ctypes
import errno
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from lib import sysctls
from lib.harness import in_child, main
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp, connected
from lib.smcctl import NOBODY, assert_refused, attempt, fallbacks, listing, smcctl
from lib.sockets import Net, errno_of, read_exactly, read_to_end, smc_transport
from lib.streams import at_once
from lib.transport import SMC_RS_INFO, SOL_SMC, assert_carried_by
from lib.utils import eventually, pattern

SMC_RS_ADOPT = 257
RUN = ["smcctl", "run"]
PROGRAMS = ("echo-static", "echo-go")
ADOPT_PORTS = sysctls.DIRECTORY / "adopt_ports"


def assert_echoes(sock, on_smc):
    data = pattern(300_007)
    echo, _ = at_once([lambda: read_exactly(sock, len(data)), lambda: sock.sendall(data)])
    assert echo == data
    if on_smc:
        assert_carried_by(sock, smc_transport())
    else:
        assert_reason(sock, Reason.PEER_NOT_SMC)
    sock.shutdown(socket.SHUT_WR)
    assert read_to_end(sock) == b""


def try_as_client(net, command, *, on_smc, **options):
    listener = net.listener()
    host, port = listener.getsockname()
    program = subprocess.Popen([*command, "connect", host, str(port)], **options)
    assert_echoes(listener.accept()[0], on_smc)
    assert program.wait() == 0


def try_as_server(net, command, *, on_smc):
    port = free_port(net)
    program = subprocess.Popen([*command, "listen", net.host, str(port)], stdout=subprocess.PIPE)
    assert program.stdout.readline() == b"listening\n"
    client = net.new()
    client.connect((net.host, port))
    assert_echoes(client, on_smc)
    assert program.wait() == 0


def free_port(net):
    with net.bound() as sock:
        return sock.getsockname()[1]


def is_smc(sock):
    return errno_of(sock.getsockopt, SOL_SMC, SMC_RS_INFO, 4) == 0


def adopt_this_thread(net, on=1):
    with net.new() as sock:
        sock.setsockopt(SOL_SMC, SMC_RS_ADOPT, on)


def probe_is_in_place():
    return "security_socket_connect" in Path("/sys/kernel/debug/kprobes/list").read_text()


@contextmanager
def enabled(*ports):
    smcctl("enable", *ports)
    try:
        yield
    finally:
        smcctl("disable")


def test_nothing_is_probed_or_adopted_until_asked(net):
    assert not probe_is_in_place() and ADOPT_PORTS.read_text() == "\n"
    for program in PROGRAMS:
        try_as_client(net, [program], on_smc=False)


def test_run_static_and_go_programs(net):
    for program in PROGRAMS:
        assert b"/ld-linux" not in Path(shutil.which(program)).read_bytes()[:4096]
        try_as_client(net, [*RUN, program], on_smc=True)
        try_as_server(net, [*RUN, program], on_smc=True)


def test_run_needs_no_privilege_and_covers_grandchildren(net):
    # A new session, no environment and no descriptors are handed down.
    script = 'setsid --fork --wait env -i "$@" <&- >&- 2>&-; exit'
    command = [*RUN, "sh", "-c", script, "sh", shutil.which("echo-go")]
    try_as_client(net, command, on_smc=True, **NOBODY)


def test_run_leaves_other_processes_on_tcp(net):
    with subprocess.Popen([*RUN, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        os.write(cat.stdin.fileno(), b"started\n")
        assert cat.stdout.readline() == b"started\n" and probe_is_in_place()
        try_as_client(net, ["echo-static"], on_smc=False)
        assert not is_smc(socket.socket())


def test_run_leaves_a_set_user_id_program_on_tcp(net):
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        program = shutil.copy(shutil.which("echo-static"), directory)
        os.chmod(program, 0o4755)
        try_as_client(net, [*RUN, program], on_smc=False, **NOBODY)


def test_run_passes_on_arguments_signals_and_exit_codes(net):
    assert smcctl("run", "printf", "[%s]", "--json", "-h", "", "Ss") == "[--json][-h][][Ss]"
    assert smcctl("run", "--", "printf", "%s", "--") == "--"
    assert attempt("run", "sh", "-c", "exit 42").returncode == 42
    with subprocess.Popen(
        [*RUN, "sh", "-c", "echo $$; exec sleep 99"], stdout=subprocess.PIPE
    ) as program:
        assert int(program.stdout.readline()) == program.pid
        program.send_signal(signal.SIGUSR2)
        assert program.wait() == -signal.SIGUSR2
    show = ["grep", "^Sig[IB]", "/proc/self/status"]
    for settings in (["--default-signal"], ["--ignore-signal=PIPE", "--block-signal=HUP"]):
        direct, under = (subprocess.check_output(["env", *settings, *x, *show]) for x in ([], RUN))
        assert direct == under, (direct, under)
    assert_refused(["run", "no-such-program"], 127, "no-such-program")
    assert_refused(["run", "/etc/passwd"], 126, "Permission denied")


def test_only_tcp_sockets_are_adopted(net):
    adopt_this_thread(net)
    for family in (socket.AF_INET, socket.AF_INET6):
        for protocol in (0, socket.IPPROTO_TCP):
            assert is_smc(
                socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, protocol)
            )
        datagrams = socket.socket(family, socket.SOCK_DGRAM)
        assert datagrams.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) == socket.IPPROTO_UDP
        wrong = errno_of(socket.socket, family, socket.SOCK_STREAM, socket.IPPROTO_UDP)
        assert wrong == errno.EPROTONOSUPPORT
    assert not is_smc(socket.socket(socket.AF_UNIX))
    client, server = Net("tcp", net.host).new(), net.listener()
    net.prove(*connected(net, server, client))
    adopt_this_thread(net, 0)
    assert not is_smc(socket.socket())
    assert errno_of(net.new().setsockopt, SOL_SMC, SMC_RS_ADOPT, b"\1") == errno.EINVAL


def test_the_kernel_s_own_sockets_stay_tcp(net):
    # The 9P client connects from inside mount(2), and gives up when the server hangs up.
    listener = net.listener()
    options = f"trans=tcp,port={listener.getsockname()[1]}".encode()

    def mount():
        listener.close()
        adopt_this_thread(net)
        assert ctypes.CDLL(None).mount(net.host.encode(), b"/mnt", b"9p", 0, options) == -1

    with enabled():
        child = in_child(mount)
        with listener.accept()[0] as server:
            assert_reason(server, Reason.PEER_NOT_SMC)
            assert b"9P2000" in server.recv(100)
        assert os.waitpid(child, 0)[1] == 0


def test_enable_static_and_go_programs(net):
    with enabled():
        for program in PROGRAMS:
            try_as_client(net, [program], on_smc=True, **NOBODY)
            try_as_server(net, [program], on_smc=True)
        unbound, client = socket.socket(), net.new()
        unbound.listen()
        client.connect((net.host, unbound.getsockname()[1]))
        net.prove(client, unbound.accept()[0])
    try_as_client(net, ["echo-static"], on_smc=False)


def test_enable_only_some_ports(net):
    chosen, other = net.listener(), net.listener()
    own_port, words = free_port(net), "the port is not among those enabled"
    with enabled(chosen.getsockname()[1], own_port):
        net.prove(*connected(net, chosen, socket.socket()))
        own = socket.create_server((net.host, own_port))
        net.prove(*connected(net, own))

        client, server = connected(net, other, socket.socket())
        assert not is_smc(client)
        assert_reason(server, Reason.PEER_NOT_SMC)
        assert_works_over_tcp(client, server)
        smcctl("disable", own_port)
        assert words in smcctl("ss", "--port", own_port)
        client, server = connected(net, own)
        assert_reason(client, Reason.PEER_NOT_SMC)
        assert not is_smc(server)
        assert_works_over_tcp(client, server)
        assert fallbacks(words) == 0

        # Those that ask for SMC get it on any port.
        Net("ipproto", net.host).pair()
        try_as_server(net, [*RUN, "echo-static"], on_smc=True)


def test_ports_add_up_and_read_back(net):
    with enabled(80, "443, 8000 - 8002"):
        assert ADOPT_PORTS.read_text() == "80,443,8000-8002\n"
        assert listing("enable", "81;79") == {"ports": "79-81,443,8000-8002"}
        assert smcctl("disable", 8001, 443).endswith("on these ports: 79-81,8000,8002\n")
        assert smcctl("Enable", "ALL").endswith("on all ports\n")
        assert smcctl("disable", 22).endswith("on all ports but 22\n")
        smcctl("disable")
        # More than the kernel takes in one write.
        odd = ",".join(map(str, range(1, 4000, 2)))
        smcctl("enable", odd)
        assert listing("enable", "--port", 5000) == {"ports": f"{odd},5000"}
        for bad in ("65536", "2-1", "http"):
            assert errno_of(ADOPT_PORTS.write_text, bad) == errno.EINVAL
    assert ADOPT_PORTS.read_text() == "\n"


def test_each_namespace_has_its_own_setting(net):
    with enabled(), sysctls.new_namespace():
        assert not is_smc(socket.create_server(("", 0)))
    with sysctls.new_namespace():
        sysctls.ip("link set lo up")
        smcctl("enable")
        local = Net("ipproto", "127.0.0.1")
        local.prove(*connected(local, socket.create_server((local.host, 0)), socket.socket()))
    assert not is_smc(socket.create_server(("", 0)))
    # A container's root may switch it on for that container alone.
    container = ["unshare", "--user", "--map-root-user"]
    said = subprocess.check_output([*container, "--net", "smcctl", "enable"], **NOBODY)
    assert said.endswith(b"on all ports\n")
    refused = subprocess.run([*container, "smcctl", "enable"], capture_output=True, **NOBODY)
    assert b"CAP_NET_ADMIN" in refused.stderr and not is_smc(socket.create_server(("", 0)))


def test_a_container_reaches_its_host(net):
    listener = net.listener()
    with sysctls.new_namespace():
        sysctls.ip(
            "link add inner type veth peer name outer netns 1",
            "address add 198.51.100.2/24 dev inner",
            "link set inner up",
            "route add default via 198.51.100.1",
        )
        smcctl("enable")
        client = socket.socket()
    sysctls.ip("address add 198.51.100.1/24 dev outer", "link set outer up")
    net.prove(*connected(net, listener, client))
    # The namespace goes with its last connection, and takes the link along.
    client.close()
    eventually(lambda: not Path("/sys/class/net/outer").exists(), timeout=60)


def test_the_probe_goes_with_its_last_user(net):
    eventually(probe_is_in_place, False, timeout=60)
    listener = net.listener()
    script = "read go; exec echo-static connect {} {}".format(*listener.getsockname())
    waiting = subprocess.Popen([*RUN, "sh", "-c", script], stdin=subprocess.PIPE)
    eventually(probe_is_in_place)
    # Longer than the module waits before it looks for users.
    try:
        waiting.wait(7)
    except subprocess.TimeoutExpired:
        waiting.stdin.close()
    assert_echoes(listener.accept()[0], on_smc=True)
    assert waiting.wait() == 0
    eventually(probe_is_in_place, False)


def test_unloading_ends_enable_and_suspends_run(net):
    adopt_this_thread(net)
    smcctl("enable")
    subprocess.check_call(["rmmod", "smc_rs"])
    assert not probe_is_in_place() and not is_smc(socket.socket())
    subprocess.check_call(["smc-load"])
    assert ADOPT_PORTS.read_text() == "\n"
    try_as_client(net, ["echo-static"], on_smc=True)


if __name__ == "__main__":
    main(globals())
