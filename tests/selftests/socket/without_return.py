#!/usr/bin/env python3
"""A connection whose ends have not agreed on the return to TCP stays on SMC, whatever is asked."""

import errno
import os
from contextlib import contextmanager
from socket import IPPROTO_TCP, SOL_SOCKET

from lib import sysctls
from lib.cases import variants
from lib.harness import main
from lib.ipsec import XFRM_POLICY_OUT, with_policy
from lib.link_groups import end_groups
from lib.returns import begin_drain
from lib.smc_info import NO_RETURN, RETURN, extensions, return_to_tcp
from lib.sockets import errno_of
from lib.streams import exchange
from lib.tcp_features import SO_MAX_PACING_RATE, TCP_REPAIR, attach_tls, sign
from lib.utils import SO_TIMESTAMP, drop_incoming

REFUSED = {
    "return": (return_to_tcp,),
    "kernel_tls": (attach_tls,),
    "repair": (lambda sock: sock.setsockopt(IPPROTO_TCP, TCP_REPAIR, 1),),
    "signatures": (lambda sock: sign(sock, "127.0.0.2"),),
    "ipsec_policy": (lambda sock: with_policy(sock, XFRM_POLICY_OUT),),
}
IGNORED = {
    "filter": (drop_incoming,),
    "pacing": (lambda sock: sock.setsockopt(SOL_SOCKET, SO_MAX_PACING_RATE, 1000),),
    "timestamps": (lambda sock: sock.setsockopt(SOL_SOCKET, SO_TIMESTAMP, 1),),
    "drain": (lambda _: begin_drain(),),
}


def assert_stays_on_smc(net, ask, error):
    ends = net.pair()
    for sock in ends:
        assert extensions(sock)[1] and not extensions(sock)[1] & RETURN
        assert errno_of(ask, sock) == error
    exchange(ends, 300_000)
    net.prove(*ends)


@variants(REFUSED)
def test_refuses(net, ask):
    assert_stays_on_smc(net, ask, errno.EOPNOTSUPP)


@variants(IGNORED)
def test_ignores(net, ask):
    assert_stays_on_smc(net, ask, 0)


@contextmanager
def masked():
    # An SMC-R link group keeps the extensions that it began with.
    renew_groups = end_groups if os.environ["SMC_TRANSPORT"] == "r" else lambda: None
    renew_groups()
    try:
        with sysctls.changed(ece_mask=NO_RETURN):
            yield
    finally:
        renew_groups()


if __name__ == "__main__":
    main(globals(), setup=masked)
