"""Records a namespace's frames, and has tshark dissect them."""

import json
import socket
import struct
import subprocess
import tempfile

ETH_P_ALL, SO_RCVBUFFORCE, LINKTYPE_ETHERNET = 3, 33, 1
PCAP_HEADER = struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 16, LINKTYPE_ETHERNET)
PCAP_RECORD = struct.Struct("=IIII")
MALFORMED = "_ws.malformed"


class Capture:
    """A capture whose frames wait in its socket, so that there is no thread to fall behind."""

    def __init__(self):
        self.tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        self.tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self.tap.setblocking(False)
        self.frames = []

    def collect(self):
        """Returns every frame so far. The loopback shows each twice, so one is left out."""
        while True:
            try:
                frame, (interface, _, kind, *_) = self.tap.recvfrom(1 << 16)
            except BlockingIOError:
                return self.frames
            if interface != "lo" or kind != socket.PACKET_OUTGOING:
                self.frames.append(frame)


def dissect(frames, fields):
    """For each frame, a dictionary with a list of values for each of the `fields` that it has."""
    with tempfile.NamedTemporaryFile(suffix=".pcap") as file:
        file.write(PCAP_HEADER)
        for number, frame in enumerate(frames):
            file.write(PCAP_RECORD.pack(0, number, len(frame), len(frame)) + frame)
        file.flush()
        wanted = [option for field in [MALFORMED, *fields] for option in ("-e", field)]
        command = [
            "tshark",
            "-n",
            "-r",
            file.name,
            "-o",
            "tcp.try_heuristic_first:TRUE",
            "-T",
            "json",
        ]
        output = subprocess.check_output([*command, *wanted], stderr=subprocess.DEVNULL)
    return [packet["_source"]["layers"] for packet in json.loads(output)]
