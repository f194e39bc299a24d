"""The commands of SMC_PNETID."""

from lib.netlink import PNET, attribute

GET, ADD, DELETE, FLUSH = 1, 2, 3, 4
NAME, INTERFACE, DEVICE, PORT = 1, 2, 3, 4


def entry(name=None, interface=None, device=None, port=None):
    texts = {NAME: name, INTERFACE: interface, DEVICE: device}
    parts = [
        attribute(kind, text.encode("latin-1") + b"\0")
        for kind, text in texts.items()
        if text is not None
    ]
    return b"".join(parts) + (b"" if port is None else attribute(PORT, bytes([port])))


def add(name, interface=None, device=None, port=None):
    PNET.request(ADD, entry(name, interface, device, port))


def flush():
    PNET.request(FLUSH)
