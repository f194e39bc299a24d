#!/usr/bin/env python3
"""tshark reads a captured session as we meant it.

It leaves the table of user EIDs empty, and an ISM device loaded.
"""

import contextlib
import os
import select
import socket
import subprocess

from lib import eid_table, sysctls
from lib.capture import Capture, dissect
from lib.cases import BUILT, needs
from lib.harness import main
from lib.ipsec import XFRM_POLICY_OUT, with_policy
from lib.links import memory_regions, queue_pairs, remove_device
from lib.smc_info import Reason, connected
from lib.sockets import read_exactly, read_to_end, ready
from lib.topology import Service, two_cables
from lib.transport import assert_carried_by
from lib.utils import eventually

EID = "SMC-RS-LAB"
RING, LENGTH = 1 << 16, 70_001
# Without bundles, which tshark does not know, and elastic rings, which change keys and cursors.
PLAIN_CDC = 0x3
ROCE_PORT, SEND_ONLY = (4791).to_bytes(2), 4
LLC_AT, ADD_LINK, IS_REPLY = 54, (0x02, 0x22), 0x80
CLC_TYPES = {1, 2, 3, 4}
# Version 2's have 0x20 on top. CONFIRM RKEY CONTINUATION would need a fourth link.
LLC_TYPES = {1, 2, 3, 4, 6, 7, 9, 0x21, 0x22, 0x24, 0x25, 0x26, 0x27, 0x29, 0xFE}
FIELDS = """
    ip.src ip.dst tcp.srcport infiniband.bth.destqp infiniband.reth.r_key infiniband.reth.va
    smc.clc_msg smc.llc_msg smc.proposal.eid smc.proposal.rocev2.gid.ipv4 smc.proposal.smc.version
    smc.accept.eid smc.accept.peer.host.name smc.accept.server.qp.number smc.accept.server.rmb.rkey
    smc.accept.server.rmb.element.alert.token smc.accept.server.rmb.virtual.address
    smc.accept.dmb.token smc.confirm.dmb.token smc.accept.smc.chid smc.confirm.smc.chid
    smc.confirm.client.qp.number smc.confirm.gid.list.entry smc.peer.diag.info
    smc.confirm.link.sender.qp.number smc.confirm.link.number smc.confirm.link.max.links
    smc.add.link.sender.qp.number smc.add.link.link.number smc.add.link.rkey_count
    smc.add.link.rmb.RTok.Rkey1 smc.add.link.cont.rkey.number
    smc.request.add.link.gid.list.entry smc.delete.link.number smc.confirm.rkey.new.rkey
    smc.confirm.rkey.response smc.delete.rkey.deleted smc.rmbe.ctrl.alert.token smc.rmbe.ctrl.seqno
    smc.rmbe.ctrl.prod.wrap.seq smc.rmbe.ctrl.peer.prod.curs smc.rmbe.ctrl.failover.validation
    smc.rmbe.ctrl.urgent.present smc.rmbe.ctrl.peer.closed.conn
""".split()


class Episode:
    """One link group: first and later contact, urgent data, a failover, a link added again."""

    def __init__(self, net, stack, name, **settings):
        client, server = stack.enter_context(two_cables(name))
        self.name = name
        with client:
            self.capture = Capture()
        for host in (client, server):
            with host:
                for setting, value in (settings | {"smcr_testlink_time": 1}).items():
                    sysctls.write(setting, value)
        service = Service(net, client, server, "10.0.0.2")
        self.kept = sender, receiver = service.connect()
        assert_carried_by(sender, "r")
        client.await_links(f"c0{name}", f"c1{name}")
        self.queue_pairs = dict(queue_pairs())
        sender.sendall(bytes(LENGTH))
        assert read_exactly(receiver, LENGTH) == bytes(LENGTH)

        closer, reader = service.connect()
        closer.send(b"!", socket.MSG_OOB)
        assert ready(reader, select.POLLPRI)
        closer.close()
        assert read_to_end(reader) == b""
        reader.close()

        earlier = len(self.capture.collect())
        with client:
            repair = remove_device(client.ports[0])
            server.await_links(f"s1{name}")
            # If the server's offer found the device back, the client would have nothing to ask.
            eventually(lambda: any(map(answers_offer, self.capture.collect()[earlier:])))
            repair()
        client.await_links(f"c0{name}", f"c1{name}")
        receiver.sendall(b"moved")
        assert read_exactly(sender, 5) == b"moved"

    def queue_pair(self, card):
        """Returns the queue pair as it was when the group was created."""
        return self.queue_pairs[f"rxe_{card}{self.name}"]


def record_local_handshakes(net):
    subprocess.check_call(["insmod", f"{os.environ['SMC_TEST_MODULES']}/fake_ism.ko"])
    capture = Capture()
    assert_carried_by(connected(net)[0], "d")
    assert_carried_by(connected(net, client=with_policy(net.new(), XFRM_POLICY_OUT))[0], "tcp")
    return capture.collect()


def values(packets, field, **having):
    def has(packet):
        return all(packet.get(name.replace("__", ".")) == [value] for name, value in having.items())

    return [value for packet in packets if has(packet) for value in packet.get(field, [])]


def numbers(packets, field, **having):
    return [int(value, 0) for value in values(packets, field, **having)]


def is_send(frame):
    return frame[23] == socket.IPPROTO_UDP and frame[36:38] == ROCE_PORT and frame[42] == SEND_ONLY


def answers_offer(frame):
    return is_send(frame) and frame[LLC_AT] in ADD_LINK and bool(frame[LLC_AT + 3] & IS_REPLY)


def carries_message(frame):
    """Whether it is a RoCE send, or a TCP segment that starts with an eye catcher."""
    payload = frame[34 + (frame[46] >> 4) * 4 :] if len(frame) > 46 else b""
    is_clc = frame[23] == socket.IPPROTO_TCP and payload.startswith(b"\xe2\xd4\xc3")
    return frame[12:14] == b"\x08\0" and (is_send(frame) or is_clc)


def check_links(packets, episode):
    """Queue pairs are named as the RDMA core names them, and packets go to those."""
    for side, names in [("s", ("10.0.0.2", "10.0.0.4")), ("c", ("10.0.0.1", "10.0.0.3"))]:
        for n, address in enumerate(names):
            real = episode.queue_pair(f"{side}{n}")
            assert numbers(packets, "smc.confirm.link.sender.qp.number", ip__src=address)[0] == real
            assert numbers(packets, "infiniband.bth.destqp", ip__dst=address)[0] == real
    for field, cards in [
        ("accept.server", ["s0", "s1"]),
        ("confirm.client", ["c0", "c1"]),
        ("add.link.sender", ["s1", "c1"]),
    ]:
        assert numbers(packets, f"smc.{field}.qp.number")[:2] == [*map(episode.queue_pair, cards)]
    assert numbers(packets, "smc.confirm.link.number")[:4] == [1, 1, 2, 2]
    assert set(numbers(packets, "smc.confirm.link.max.links")) == {2}
    assert numbers(packets, "smc.delete.link.number")[:3] == [1, 1, 1]


def check_stream(packets):
    """Writes use the Accept's key and address, and the cursors count the bytes."""
    rkey, token, address = (
        numbers(packets, f"smc.accept.server.rmb.{name}")[0]
        for name in ("rkey", "element.alert.token", "virtual.address")
    )
    assert numbers(packets, "infiniband.reth.r_key")[0] == rkey
    assert numbers(packets, "infiniband.reth.va")[0] == address
    sent = [
        packet
        for packet in packets
        if packet.get("ip.src") == ["10.0.0.1"]
        and numbers([packet], "smc.rmbe.ctrl.alert.token") == [token]
    ]
    sequence = numbers(sent, "smc.rmbe.ctrl.seqno")
    assert sorted(set(sequence)) == list(range(1, sequence[-1] + 1))
    cursor = [
        numbers(sent[-1:], f"smc.rmbe.ctrl.{it}")[0] for it in ("prod.wrap.seq", "peer.prod.curs")
    ]
    assert tuple(cursor) == divmod(LENGTH, RING)
    for flag in ("failover.validation", "urgent.present", "peer.closed.conn"):
        assert "True" in values(packets, f"smc.rmbe.ctrl.{flag}"), flag
    return rkey


def check_keys(packets, *, with_replies):
    later = numbers(packets, "smc.accept.server.rmb.rkey")[1]
    assert later in numbers(packets, "smc.confirm.rkey.new.rkey", ip__src="10.0.0.2")
    assert ("True" in values(packets, "smc.confirm.rkey.response")) == with_replies
    assert later in numbers(packets, "smc.delete.rkey.deleted", ip__src="10.0.0.4")


def check_version_2(packets, rkey):
    assert values(packets, "smc.proposal.eid")[0].strip() == EID
    assert values(packets, "smc.accept.eid")[0].strip() == EID
    assert values(packets, "smc.accept.peer.host.name")[0].strip() == socket.gethostname()
    assert values(packets, "smc.confirm.gid.list.entry") == ["::ffff:10.0.0.1", "::ffff:10.0.0.3"]
    assert numbers(packets, "smc.add.link.rkey_count")[0] == 1
    assert numbers(packets, "smc.add.link.rmb.RTok.Rkey1")[0] == rkey
    assert values(packets, "smc.request.add.link.gid.list.entry")[-1] == "::ffff:10.0.0.1"


def test_every_message_is_dissected_with_the_right_fields(net):
    with contextlib.ExitStack() as stack:
        episodes = [
            Episode(net, stack, "a", ece_mask=PLAIN_CDC),
            Episode(net, stack, "b", ece_mask=0),
        ]
        eid_table.request(eid_table.FLUSH)
        episodes.append(Episode(net, stack, "c"))
        # The closed connections' RMBs are withdrawn, and two ends on two links are left.
        eventually(memory_regions, 4 * len(episodes), timeout=30)
        parts = [list(episode.capture.collect()) for episode in episodes]
    parts.append(record_local_handshakes(net))
    frames = [frame for part in parts for frame in part]
    packets = dissect(frames, FIELDS)

    for frame, packet in zip(frames, packets, strict=True):
        if carries_message(frame):
            assert "smc.clc_msg" in packet or "smc.llc_msg" in packet, (packet, frame.hex())
            assert "_ws.malformed" not in packet, (packet, frame.hex())
    assert set(numbers(packets, "smc.clc_msg")) == CLC_TYPES
    assert set(numbers(packets, "smc.llc_msg")) == LLC_TYPES

    remaining = iter(packets)
    extended, plain, old, local = ([next(remaining) for _ in part] for part in parts)
    for part, episode in zip((extended, plain, old), episodes, strict=True):
        check_links(part, episode)
        rkey = check_stream(part)
        check_keys(part, with_replies=part is not extended)
        if part is old:
            # tshark 4.4 looks for the keys themselves two bytes before the C module has them.
            assert numbers(part, "smc.add.link.cont.rkey.number")[0] == 1
        else:
            check_version_2(part, rkey)
    assert numbers(local, "smc.accept.smc.chid") == numbers(local, "smc.confirm.smc.chid") != []
    assert numbers(local, "smc.accept.dmb.token") != numbers(local, "smc.confirm.dmb.token")
    assert numbers(local, "smc.peer.diag.info")[0] == Reason.IPSEC


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r", kernel=BUILT))
