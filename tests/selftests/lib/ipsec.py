"""IPsec policies on single sockets."""

import socket
import struct

IP_XFRM_POLICY, IPV6_XFRM_POLICY = 17, 35
XFRM_POLICY_IN, XFRM_POLICY_OUT = 0, 1
# struct xfrm_userpolicy_info with only its family, direction and action set: it covers all traffic.
POLICY = struct.Struct("=40xH118xB?6x")
FAMILIES = {
    socket.AF_INET: (socket.IPPROTO_IP, IP_XFRM_POLICY),
    socket.AF_INET6: (socket.IPPROTO_IPV6, IPV6_XFRM_POLICY),
}


def with_policy(sock, direction, *, blocks=False):
    sock.setsockopt(*FAMILIES[sock.family], POLICY.pack(sock.family, direction, blocks))
    return sock


def without_policy(sock):
    sock.setsockopt(*FAMILIES[sock.family], None, 0)
