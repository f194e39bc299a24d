#!/usr/bin/env python3
"""To an enforcing SELinux policy, a socket that smcctl switches to SMC is a `tcp_socket`.

The policy stays loaded.
"""

import errno
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from lib.cases import STOCK, needs
from lib.harness import main
from lib.sockets import Net, errno_of, read_exactly
from lib.testbed import ALL_PORTS, Namespace, connected, in_thread, sh
from lib.utils import eventually, pattern

FILES = Path("/sys/fs/selinux")
ALLOWED, UNREACHABLE, UNBINDABLE = 5000, 5001, 5002
CONFINED = "user:role:confined"
# Classes that the policy leaves out are allowed. Nobody else, not even the kernel's threads, may
# use the confined program's sockets.
POLICY = f"""
(handleunknown allow)
(mls false)
(sensitivity s0) (sensitivityorder (s0)) (level low (s0)) (levelrange range (low low))
(user user) (role role) (userrole user role) (userlevel user low) (userrange user range)

(common sockets (create bind listen accept connect read write ioctl getattr getopt setopt shutdown
    name_bind))
(class process (transition dyntransition))
(class tcp_socket (name_connect)) (classcommon tcp_socket sockets)
(class rawip_socket ()) (classcommon rawip_socket sockets)
(class socket ()) (classcommon socket sockets)
(classorder (process tcp_socket rawip_socket socket))

(type system) (type confined) (type allowed_port) (type unreachable_port)
(typeattribute every) (typeattributeset every (all)) (roletype role every)
(context usual (user role system range))
(sid kernel) (sid security) (sid unlabeled) (sidorder (kernel security unlabeled))
(sidcontext kernel usual) (sidcontext security usual) (sidcontext unlabeled usual)
(fsuse task sockfs usual)
(portcon tcp {ALLOWED} (user role allowed_port range))
(portcon tcp {UNREACHABLE} (user role unreachable_port range))

(allow system every (process (all)))
(allow system self (tcp_socket (all)))
(allow system self (rawip_socket (all)))
(allow system self (socket (all)))
(allow confined self (tcp_socket (all)))
(allow confined allowed_port (tcp_socket (name_bind name_connect)))
(allow confined unreachable_port (tcp_socket (name_bind)))
"""


def enforce_policy():
    sh(f"mount -t selinuxfs none {FILES}")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "policy.cil").write_text(POLICY)
        subprocess.check_call(["secilc", "--output=policy", "policy.cil"], cwd=directory)
        with open(FILES / "load", "wb", buffering=0) as file:
            file.write(Path(directory, "policy").read_bytes())
    (FILES / "enforce").write_text("1")
    # Otherwise a denial could go unlogged.
    Path("/proc/sys/kernel/printk_ratelimit").write_text("0")


def denials():
    return [line for line in sh("dmesg").splitlines() if "avc:  denied" in line]


def serve_and_connect(net, family, host, device):
    """A listener that is bound to a device makes a local client negotiate by messages."""
    with socket.create_server((host, ALLOWED), family=family) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
        ends = connected(net, socket.socket(family), listener)
    data = pattern(300_000)
    for sender, receiver in [ends, ends[::-1]]:
        assert os.getxattr(sender.fileno(), "security.selinux") == f"{CONFINED}\0".encode()
        sent = in_thread(lambda sender=sender: sender.sendall(data))
        assert read_exactly(receiver, len(data)) == data
        sent()
    for sock in ends:
        sock.close()


def use_allowed_port(net):
    before = denials()
    for family, host in [(socket.AF_INET, net.host), (socket.AF_INET6, "::1")]:
        for device in (b"", b"lo"):
            serve_and_connect(net, family, host, device)
    assert denials() == before, denials()


def try_other_ports(net):
    with socket.create_server((net.host, UNREACHABLE)) as listener:
        assert errno_of(socket.socket().connect, listener.getsockname()) == errno.EACCES
    # A kernel thread writes the denial to the log.
    eventually(
        lambda: any("name_connect" in it and "tclass=tcp_socket" in it for it in denials()[-2:])
    )
    assert errno_of(socket.socket().bind, (net.host, UNBINDABLE)) == errno.EACCES
    assert errno_of(socket.socket, socket.AF_INET, socket.SOCK_RAW, 253) == errno.EACCES


def run_confined(net, work, way):
    launcher = ["smcctl", "run"] if way == "run" and net.stack != "tcp" else []
    with Namespace(net, ALL_PORTS if way == "enable" else ""):
        subprocess.check_call([*launcher, __file__, "--confined", work.__name__, net.stack])


def test_confined_server_and_client_under_enable(net):
    run_confined(net, use_allowed_port, "enable")


def test_confined_server_and_client_under_run(net):
    run_confined(net, use_allowed_port, "run")


def test_ports_are_enforced_under_enable(net):
    run_confined(net, try_other_ports, "enable")


def test_ports_are_enforced_under_run(net):
    run_confined(net, try_other_ports, "run")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--confined", work, stack]:
            Path("/proc/self/attr/current").write_text(CONFINED)
            globals()[work](Net(stack, "127.0.0.1"))
        case _:
            main(globals(), needs=needs(kernel=STOCK, feature="selinux"), setup=enforce_policy)
