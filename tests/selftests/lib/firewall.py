"""A firewall rule in the calling thread's namespace."""

import subprocess
from contextlib import contextmanager

from lib.testbed import LOOPBACK, sh


def drop_packets(match="", port=LOOPBACK[1]):
    """Drops the packets to the server's port that the nft expression `match` selects."""
    rule = f"tcp dport {port} {match} drop"
    rules = (
        f"table ip firewall {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}\n"
    )
    subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)


def stop_dropping():
    sh("nft delete table ip firewall")


@contextmanager
def unreachable(*socks):
    """Drops the packets to these sockets, which a socket filter would return to TCP."""
    for sock in socks:
        drop_packets(port=sock.getsockname()[1])
    try:
        yield
    finally:
        stop_dropping()
