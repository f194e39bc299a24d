"""What the module holds for a connection is given back when the connection returns."""

from lib.cases import needs, other_than
from lib.netlink import number
from lib.resource_counts import CONNECTIONS_IN
from lib.returns import assert_tcp_carries_both_ways, back_up, from_either_end, move_to_tcp
from lib.smc_netlink import memory, nests
from lib.sockets import read_exactly
from lib.utils import eventually


def held():
    """Returns the bytes of the buffers in use, and the connections in all link groups."""
    members = (group[field] for kind, field in CONNECTIONS_IN.items() for group in nests(kind))
    return memory()[0], sum(map(number, members))


@needs(stack=other_than("tcp"))
@from_either_end
def test_buffers_are_given_back_while_the_sockets_stay_open(net, sides):
    eventually(held, (0, 0))
    client, server = ends = net.pair()
    sent = back_up(client)
    assert held()[0] >= len(sent) // 2
    move_to_tcp(net, ends, sides)
    eventually(held, (0, 0))
    assert read_exactly(server, len(sent)) == sent
    assert_tcp_carries_both_ways(*ends)
