"""Proves which transport carried a connection's bytes, with either SMC module."""

import os
import socket
import struct

SOL_SMC, SMC_RS_INFO, SMC_RS_RETURN = 286, 256, 258
MODES = {0: "r", 1: "tcp", 2: "d"}
TCPI_DATA_SEGS_IN_AND_OUT = struct.Struct("=152xII")
# TCP carries the Proposal, the Accept and the Confirm.
HANDSHAKE_SEGMENTS = 3


def assert_carried_by(sock, transport):
    """`transport` is "d", "r" or "tcp". The C module shows only that TCP carried no bytes."""
    if os.environ["SMC_MODULE"] in ("rs", "released"):
        mode, reason, diagnosis = struct.unpack("=III", sock.getsockopt(SOL_SMC, SMC_RS_INFO, 12))
        assert MODES[mode] == transport, f"{MODES[mode]}: reason {reason:#x}, peer {diagnosis:#x}"
    else:
        info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCPI_DATA_SEGS_IN_AND_OUT.size)
        segments = sum(TCPI_DATA_SEGS_IN_AND_OUT.unpack(info))
        assert segments == HANDSHAKE_SEGMENTS, f"TCP carried {segments} data segments"
