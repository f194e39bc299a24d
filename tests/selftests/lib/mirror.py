"""Lets a plain TCP socket pose as an SMC peer, which it can't ask for in its own SYN.

A TAP device sends every packet back with its addresses swapped, so a connection to FAR reaches
this guest's listener on NEAR. On the way it adds the SMC option to each SYN.
"""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import subprocess

from lib.harness import in_child

NEAR, FAR = "198.51.100.1", "198.51.100.2"
DEVICE = "mirror"
TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x0002, 0x1000
IPV4_WITHOUT_OPTIONS = 0x45
IP_START, TCP_START, TCP_HEADER = 14, 34, 20
SYN = 0x02
SMC_OPTION = bytes.fromhex("0101 fe06 e2d4c3d9")


def checksum(data):
    total = sum(struct.unpack(f"!{(len(data) + 1) // 2}H", data + b"\0" * (len(data) % 2)))
    return struct.pack("!H", -total % 0xFFFF)


def with_smc_option(ip, tcp):
    tcp[TCP_HEADER:TCP_HEADER] = SMC_OPTION
    tcp[12] += len(SMC_OPTION) // 4 << 4
    tcp[16:18] = ip[10:12] = bytes(2)
    tcp[16:18] = checksum(ip[12:20] + struct.pack("!HH", socket.IPPROTO_TCP, len(tcp)) + tcp)
    ip[2:4] = struct.pack("!H", len(ip) + len(tcp))
    ip[10:12] = checksum(ip)
    return ip + tcp


def reflect(tap):
    while True:
        packet = bytearray(os.read(tap, 1 << 16))
        ethernet, ip, tcp = packet[:IP_START], packet[IP_START:TCP_START], packet[TCP_START:]
        if ip[0] != IPV4_WITHOUT_OPTIONS or ip[9] != socket.IPPROTO_TCP:
            continue
        # Swapping changes neither checksum.
        ip[12:20] = ip[16:20] + ip[12:16]
        needs_option = tcp[13] & SYN and SMC_OPTION[2:] not in tcp
        os.write(tap, ethernet + (with_smc_option(ip, tcp) if needs_option else ip + tcp))


@contextlib.contextmanager
def mirror():
    """Gives the TAP's descriptor. A frame written to it arrives from the far side."""
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), IFF_TAP | IFF_NO_PI))
    subprocess.check_call(["ip", "address", "add", f"{NEAR}/24", "dev", DEVICE])
    # Without ARP, frames go to the device's own address, so it takes them back.
    subprocess.check_call(["ip", "link", "set", DEVICE, "arp", "off", "up"])
    pid = in_child(lambda: reflect(tap))
    try:
        yield tap
    finally:
        os.close(tap)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
