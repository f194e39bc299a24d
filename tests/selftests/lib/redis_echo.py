"""Proves that a Redis server answers, and that TCP carries none of it."""

from lib.sockets import read_exactly, tcp_data_segments
from lib.utils import pattern


def assert_redis_echoes_past_tcp(client):
    before, value = tcp_data_segments(), pattern(500_000)
    bulk = b"$%d\r\n%b\r\n" % (len(value), value)
    client.sendall(b"*2\r\n$4\r\nECHO\r\n" + bulk)
    assert read_exactly(client, len(bulk)) == bulk and tcp_data_segments() == before
