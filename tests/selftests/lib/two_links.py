"""The link group between two guests, which has a link on each of their two cables."""

from lib.links import Port
from lib.peer_guest import HOST, address_on

DEVICES = ["rxe0", "rxe1"]
PORTS = [Port(f"eth{n}", DEVICES[n], f"{address_on(n, HOST)}/24") for n in range(2)]


def create_group(session):
    """Returns once the group has two links, with an idle connection that keeps its RMB there."""
    socks = session.connect(1)
    session.await_links(*DEVICES)
    return socks
