"""Keeps a test in step with its copy in the other guest, under `scripts/vm --peer`."""

import errno
import json
import os
import socket
import subprocess
import time

from lib.links import links
from lib.streams import at_once, exchange
from lib.transport import assert_carried_by
from lib.utils import eventually

IS_SERVER = os.environ.get("SMC_ROLE") == "server"
IS_RS = os.environ["SMC_MODULE"] in ("rs", "released")
HOST, PEER = os.environ["SMC_HOST"], os.environ.get("SMC_PEER")
# Several times a receive buffer, and no multiple of one, so that cursors wrap at odd places.
STREAM_BYTES = 600_011


def address_on(cable, first):
    """A guest's address on `cable`, from its address on the first one."""
    network, _, host = first.rpartition(".")
    return f"{network}.{int(host) + 2 * cable}"


class ControlConnection:
    """A plain TCP connection to the other guest, over one cable."""

    def __init__(self, cable, port):
        def new():
            sock = socket.socket()
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, f"eth{cable}".encode())
            return sock

        if IS_SERVER:
            with new() as listener:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind((address_on(cable, HOST), port))
                listener.listen()
                sock, _ = listener.accept()
        else:
            while error := (sock := new()).connect_ex((address_on(cable, PEER), port)):
                assert error == errno.ECONNREFUSED, os.strerror(error)
                time.sleep(0.05)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = sock.makefile("rw")

    def swap(self, value=None):
        """Waits for the other guest to get here too, and returns its `value`."""
        print(json.dumps(value), file=self.file, flush=True)
        line = self.file.readline()
        assert line, "the other guest failed"
        return json.loads(line)


class Session:
    """One case's view of the other guest, whose address is `peer`."""

    def __init__(self, net, port, peer=PEER):
        self.net, self.port, self.peer = net, port, peer
        self.family = socket.AF_INET6 if ":" in peer else socket.AF_INET
        if IS_SERVER:
            self.listener = net.new(self.family)
            self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.listener.bind(("", port))
            self.listener.listen(64)
        self.controls = [ControlConnection(cable, port + 1) for cable in range(2)]
        self.swap = self.controls[0].swap
        peer_is_rs = self.swap(IS_RS)
        self.both_are_rs = peer_is_rs and IS_RS
        self.server_is_rs = IS_RS if IS_SERVER else peer_is_rs

    def connect(self, count):
        """Makes `count` connections. Both guests get their sockets in the same order."""
        # These could otherwise overtake an earlier connection that the server has yet to finish.
        self.swap()
        if IS_SERVER:
            socks = [self.listener.accept()[0] for _ in range(count)]
            return sorted(socks, key=lambda sock: sock.getpeername()[1])
        socks = [self.net.new(self.family) for _ in range(count)]
        at_once([lambda sock=sock: sock.connect((self.peer, self.port)) for sock in socks])
        return sorted(socks, key=lambda sock: sock.getsockname()[1])

    def stream(self, socks, length=STREAM_BYTES):
        exchange(socks, length)
        for sock in socks:
            assert_carried_by(sock, "r")
        self.swap()

    def close(self, socks, *, server_first=False):
        for sock in socks:
            if server_first != IS_SERVER:
                assert sock.recv(1) == b""
            sock.close()
        self.swap()

    def await_links(self, *devices, cable=0, timeout=40):
        """Waits until both guests have links on just these devices, all confirmed."""
        eventually(lambda: [link.device for link in links()], sorted(devices), timeout)
        self.controls[cable].swap()


def reload_module(port):
    """Both guests start again, with no link group."""
    line = ControlConnection(0, port)
    line.swap()
    name = "smc_rs" if IS_RS else "smc"
    with open(f"/sys/module/{name}/refcnt") as count:
        eventually(lambda: os.pread(count.fileno(), 16, 0), b"0\n")
    subprocess.check_call(["rmmod", name])
    subprocess.check_call(["smc-load"])
    line.swap()
