"""Takes a TCP pair and a pair under test through the same steps, and compares them after each.

Buffer sizes differ. So filled buffers are drained before any step whose result they would decide,
and while they are full, what they decide is left out of the comparison.

A step may return the pair under test to TCP. The TCP pair does nothing meanwhile.
"""

import select
import socket
import time
from collections import Counter
from socket import IPPROTO_TCP

from lib import utils
from lib.random_calls import READS, RETURN, WRITES, End, Step
from lib.returns import data_segments, return_at_once
from lib.smc_info import assert_returned
from lib.utils import State

POLL_BITS = {
    name: getattr(select, f"POLL{name}") for name in ("IN", "PRI", "OUT", "ERR", "HUP", "RDHUP")
}
# Ordinary bytes between two drains: few enough for any buffer.
MOST_UNDRAINED = 12_000
TCP_TIMEOUT = 30


class Difference(Exception):
    pass


class Pair:
    def __init__(self, net, listener):
        socks = net.pair(listener)
        self.net, self.has_returned = net, False
        self.ends = [End(sock) for sock in socks]
        self.received_before = [utils.tcp_info(sock).bytes_received for sock in socks]
        self.edges = select.epoll()
        self.sides = {sock.fileno(): side for side, sock in enumerate(socks)}
        for sock in socks:
            self.edges.register(sock, utils.EVERY_EVENT | select.EPOLLET)
        self.woken = set()

    def close(self):
        self.edges.close()
        for end in self.ends:
            end.close()

    def return_to_tcp(self, side, both):
        """Returns False if no end has a connection. The other end stands in for one without."""
        socks = [end.sock for end in (self.ends[side], self.ends[1 - side]) if end.has_connection]
        if not socks:
            return False
        for sock in socks:
            self.net.check_client(sock)
        beginners = socks if both else socks[:1]
        try:
            return_at_once(beginners)
            for sock in beginners:
                assert_returned(sock, timeout=0)
        except (OSError, AssertionError) as error:
            raise Difference(f"the return failed: {error}") from error
        self.has_returned = True
        return True

    def check_on_tcp(self, timeout):
        """An end whose connection was over may not have heard of the return."""
        for end in self.ends:
            if end.has_connection and utils.state(end.sock) != State.CLOSE:
                try:
                    assert_returned(end.sock, timeout=timeout)
                except AssertionError as error:
                    raise Difference(f"an end has not returned: {error}") from error

    def collect_wakeups(self):
        self.woken |= {self.sides[fd] for fd, _ in self.edges.poll(0)}

    def look(self):
        """Everything that a program can see without changing it, by (side, name)."""
        view = {}
        for side, end in enumerate(self.ends):
            if end.is_open:
                view |= {(side, name): value for name, value in self.look_at(side).items()}
        self.collect_wakeups()
        return view

    def look_at(self, side):
        end, peer = self.ends[side], self.ends[1 - side]
        # Sends a delayed acknowledgement now.
        end.sock.setsockopt(IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        info, mask = utils.tcp_info(end.sock), utils.events(end.sock)
        view = {f"POLL{name}": bool(mask & bit) for name, bit in POLL_BITS.items()}
        view |= {"state": State(info.state).name, "at mark": utils.at_mark(end.sock)}
        if not peer.filler:
            view["unread"] = utils.unread(end.sock)
        if info.state != State.CLOSE:
            if end.filler:
                del view["POLLOUT"]
            else:
                view["unacknowledged"] = utils.unacknowledged(end.sock)
            received = info.bytes_received - self.received_before[side]
            # The end of the stream may count as a byte. Of filler, some must have come.
            awaited = peer.written - (len(peer.filler) - 1000 if peer.filler else 0)
            view["yet to arrive"] = max(0, awaited - received)
        return view


def is_settled(view):
    """Returns whether a TCP pair has nothing in flight."""
    return not any(
        (name in ("unacknowledged", "yet to arrive") and value)
        or (name == "state" and value in ("FIN_WAIT1", "CLOSING", "LAST_ACK"))
        for (_, name), value in view.items()
    )


def wait_for(condition, timeout):
    deadline, pause = time.monotonic() + timeout, 0.0002
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
    return True


class Lockstep:
    """`connect()` gives a new TCP pair and a new pair under test."""

    def __init__(self, connect, timeout):
        self.connect, self.timeout = connect, timeout
        self.pairs, self.trace = [], []
        self.planned_return = None
        # This counts the returns, and the later writes that TCP was seen to carry.
        self.proofs = Counter()

    def run(self, steps):
        """Returns None, or the index of the first step that differs. `trace` tells the story."""
        try:
            for index, step in enumerate(steps):
                try:
                    self.take(step)
                    if index == len(steps) - 1:
                        self.finish()
                except Difference as difference:
                    self.trace.append(f"    DIFFERS: {difference}")
                    return index
            return None
        finally:
            self.close()

    def close(self):
        for pair in self.pairs:
            pair.close()

    def start_connection(self):
        self.close()
        self.pairs = self.tcp, self.subject = self.connect()
        self.view, self.undrained = {}, [0, 0]
        self.trace.append("connect")
        self.compare_views()

    def take(self, step):
        if not self.pairs or not any(end.is_open for end in self.tcp.ends):
            self.start_connection()
        if step.call == RETURN:
            self.plan_return(step.side, *step.args)
            return
        if not self.tcp.ends[step.side].is_open:
            step = step._replace(side=1 - step.side)
        for reader in self.drains_before(step):
            self.perform(Step(reader, "drain", ()))
        if step.call == "fill" and not self.can_fill(step.side):
            step = Step(step.side, "send", (1,))
        self.perform(step)

    def plan_return(self, side, both, is_deferred):
        """A deferred return follows the next call at once, while its effects are on their way."""
        if not any(end.has_connection for end in self.subject.ends):
            self.start_connection()
        self.planned_return = side, both
        if not is_deferred:
            self.try_return()
            self.compare_views()

    def try_return(self):
        if self.planned_return and self.subject.return_to_tcp(*self.planned_return):
            side, both = self.planned_return
            self.trace.append(f"return by {'both' if both else ('client', 'server')[side]}")
            self.planned_return = None
            self.proofs["returns"] += 1

    def finish(self):
        """Does a deferred return for which the steps have left no connection."""
        if self.planned_return:
            self.plan_return(*self.planned_return, is_deferred=False)

    def drains_before(self, step):
        ours, theirs = self.tcp.ends[step.side], self.tcp.ends[1 - step.side]
        stops_reading = step.call == "shutdown" and step.args != (socket.SHUT_WR,)
        if theirs.filler and (step.call in READS or stops_reading):
            yield step.side
        is_loaded = ours.filler or ours.text_written - self.undrained[step.side] > MOST_UNDRAINED
        if is_loaded and theirs.is_open and (step.call in WRITES or step.call == "fill"):
            yield 1 - step.side

    def can_fill(self, side):
        is_writing = self.view[side, "state"] in ("ESTABLISHED", "CLOSE_WAIT")
        return is_writing and self.view.get((1 - side, "POLLRDHUP")) is False

    def perform(self, step):
        peer = 1 - step.side
        for pair in self.pairs:
            pair.woken = {n for n in pair.woken if pair.ends[n].filler}
        writer = self.subject.ends[step.side]
        is_watched = self.subject.has_returned and step.call in WRITES
        before = (writer.written, data_segments(writer.sock)[1]) if is_watched else None
        expected, found = (self.call(pair, step) for pair in self.pairs)
        self.trace.append(f"{step} -> {expected!r:.70}")
        if found != expected:
            raise Difference(f"the result is {found!r:.70}")
        self.try_return()
        if step.call == "drain":
            self.undrained[peer] = self.tcp.ends[peer].text_written
        if self.ends_behind_filler(step):
            # How soon the peer would see that end depends on the buffers.
            self.perform(Step(peer, "drain", ()))
        else:
            self.compare_views()
        if is_watched:
            self.check_write_on_tcp(writer, *before)

    def check_write_on_tcp(self, writer, written, segments):
        if writer.written > written:
            if data_segments(writer.sock)[1] == segments:
                raise Difference("the bytes bypassed TCP")
            self.proofs["writes on TCP"] += 1

    def call(self, pair, step):
        end, peer = pair.ends[step.side], pair.ends[1 - step.side]
        timeout = TCP_TIMEOUT if pair is self.tcp else self.timeout
        if step.call == "fill":
            return end.attempt("fill", timeout)
        if step.call == "drain" and peer.filler:
            filler, peer.filler = peer.filler, bytearray()
            after_reset = self.view[step.side, "state"] == "CLOSE"
            return end.drain_filler(filler, timeout, after_reset=after_reset)
        if step.call == "disconnect":
            peer.filler = bytearray()
        return end.attempt(step.call, *step.args)

    def ends_behind_filler(self, step):
        ours, theirs = self.tcp.ends[step.side], self.tcp.ends[1 - step.side]
        ends = step.call == "close" or (step.call == "shutdown" and step.args != (socket.SHUT_RD,))
        is_reading = theirs.is_open and utils.state(theirs.sock) != State.CLOSE
        return ends and ours.filler and is_reading

    def compare_views(self):
        before = self.view

        def tcp_has_settled():
            # A view is no snapshot: it counts only if the next one is the same.
            self.view = self.tcp.look()
            return is_settled(self.view) and self.tcp.look() == self.view

        assert wait_for(tcp_has_settled, TCP_TIMEOUT), f"TCP never settled: {self.view}"
        # Where TCP woke an edge-triggered waiter with news, so must the pair under test.
        to_wake = self.tcp.woken & {
            side
            for (side, name), value in self.view.items()
            if before and name.startswith("POLL") and value and not before.get((side, name))
        }
        differences = []

        def agrees():
            found = self.subject.look()
            differences[:] = [
                f"{('client', 'server')[side]} {name} is {found.get((side, name))}, on TCP {value}"
                for (side, name), value in self.view.items()
                if found.get((side, name)) != value
            ]
            asleep = to_wake - self.subject.woken
            differences.extend(f"{('client', 'server')[side]} was not woken" for side in asleep)
            return not differences

        if not wait_for(agrees, self.timeout):
            raise Difference("; ".join(differences))
        if self.subject.has_returned:
            self.subject.check_on_tcp(self.timeout)
