"""Proves which transport carried a connection's bytes, with either SMC module."""

import os
import socket
import struct

SOL_SMC, SMC_RS_INFO, SMC_RS_RETURN = 286, 256, 258
MODES = {0: "r", 1: "tcp", 2: "d"}
# These are tcpi_bytes_acked, tcpi_bytes_received, tcpi_data_segs_in and tcpi_data_segs_out.
TCPI_TRAFFIC = struct.Struct("=120xQQ16xII")
# TCP carries the Proposal, the Accept and the Confirm.
HANDSHAKE_SEGMENTS = 3
# A Decline is shorter than any of those, and the three together have less than this.
LONGEST_DECLINE, HANDSHAKE_BYTES = 44, 600


def assert_carried_by(sock, transport):
    """`transport` is "d", "r" or "tcp". The C module shows only that TCP carried no bytes."""
    if os.environ["SMC_MODULE"] in ("rs", "released"):
        mode, reason, diagnosis = struct.unpack("=III", sock.getsockopt(SOL_SMC, SMC_RS_INFO, 12))
        assert MODES[mode] == transport, f"{MODES[mode]}: reason {reason:#x}, peer {diagnosis:#x}"
    else:
        info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCPI_TRAFFIC.size)
        sent, received, segments_in, segments_out = TCPI_TRAFFIC.unpack(info)
        segments = segments_in + segments_out
        # The counts of segments include retransmissions, and those of bytes don't.
        is_short = min(sent, received) > LONGEST_DECLINE + 1 and sent + received < HANDSHAKE_BYTES
        assert segments == HANDSHAKE_SEGMENTS or (segments > HANDSHAKE_SEGMENTS and is_short), (
            f"TCP carried {segments} data segments, {sent} bytes out and {received} in"
        )
