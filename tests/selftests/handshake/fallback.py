#!/usr/bin/env python3
"""A plain peer or an IPsec policy leaves working TCP, and the socket says why."""

import socket

from lib.harness import main
from lib.ipsec import (
    FAMILIES,
    XFRM_POLICY_IN,
    XFRM_POLICY_OUT,
    with_policy,
)
from lib.smc_info import Info, Mode, Reason, assert_reason, assert_works_over_tcp, connected, info


def listening(net, sock):
    sock.bind((net.host if sock.family == socket.AF_INET else "::1", 0))
    sock.listen()
    return sock


def assert_kept_on_tcp(protected, peer):
    assert_reason(protected, Reason.IPSEC)
    # The policy's owner may decline, or leave the option out of its SYN.
    told = Info(Mode.TCP, Reason.PEER_DECLINED, Reason.IPSEC)
    assert info(peer) in (told, Info(Mode.TCP, Reason.PEER_NOT_SMC)), info(peer)
    assert_works_over_tcp(protected, peer)


def test_plain_server(net):
    client, server = connected(net, socket.create_server((net.host, 0)))
    assert_reason(client, Reason.PEER_NOT_SMC)
    assert_works_over_tcp(client, server)


def test_plain_client(net):
    listener = net.listener()
    client, server = connected(net, listener, socket.socket())
    assert_reason(server, Reason.PEER_NOT_SMC)
    assert_works_over_tcp(server, client)
    net.pair(listener)


def test_ipsec_policy_on_the_client(net):
    for family in FAMILIES:
        for direction in (XFRM_POLICY_IN, XFRM_POLICY_OUT):
            listener = listening(net, net.new(family))
            client, server = connected(net, listener, with_policy(net.new(family), direction))
            assert_kept_on_tcp(client, server)
            net.pair(listener)


def test_ipsec_policy_on_the_listener(net):
    for family in FAMILIES:
        for direction in (XFRM_POLICY_IN, XFRM_POLICY_OUT):
            listener = listening(net, with_policy(net.new(family), direction))
            client, server = connected(net, listener, net.new(family))
            assert_kept_on_tcp(server, client)


def test_ipsec_policy_set_after_listen(net):
    listener = net.listener()
    net.pair(listener)
    client, server = connected(net, with_policy(listener, XFRM_POLICY_OUT))
    assert_kept_on_tcp(server, client)


if __name__ == "__main__":
    main(globals())
