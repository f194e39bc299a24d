"""Reads smcctl's metrics, and its reports of sockets and their namespaces."""

import json
import os
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from lib.smcctl import attempt, smcctl
from lib.sysctls import ip

LABEL = r'([a-z]+)="((?:[^"\\]|\\[\\"])*)"'
SAMPLE = re.compile(rf"(?P<name>smc_[a-z_]+)(?:\{{(?P<labels>(?:{LABEL},?)+)\}})? (?P<value>\d+)")


def metrics(*arguments):
    """Returns each metric's samples, as (labels, value). It holds them to Prometheus's format."""
    found, current = {}, None
    for line in smcctl("stats", "--prometheus", *arguments).splitlines():
        if line.startswith("# TYPE"):
            _, _, current, kind = line.split()
            assert current not in found, line
            assert kind == ("counter" if current.endswith("_total") else "gauge"), line
            found[current] = []
        elif not line.startswith("# HELP"):
            sample = SAMPLE.fullmatch(line)
            assert sample and sample["name"] == current, line
            pairs = re.findall(LABEL, sample["labels"] or "")
            labels = {name: re.sub(r"\\(.)", r"\1", value) for name, value in pairs}
            assert all(labels != earlier for earlier, _ in found[current]), line
            found[current].append((labels, int(sample["value"])))
    return found


def total(found, name, **labels):
    """Sums the samples that have these labels. There must be one, or no alert could use it."""
    values = [value for has, value in found[name] if labels.items() <= has.items()]
    assert values, (labels, found[name])
    return sum(values)


def me():
    return {"pid": os.getpid(), "command": Path("/proc/self/comm").read_text().strip()}


def failure(arguments, words):
    """Returns the JSON report of a command that fails, with `words` in its one line of error."""
    done = attempt(*arguments, "--json")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and words in done.stderr, done
    return json.loads(done.stdout)


def assert_names_me(pending, socks, cause, namespace="host"):
    """The report lists just these sockets of this process."""
    by_inode = {one["inode"]: one for one in pending}
    assert sorted(by_inode) == sorted(os.fstat(sock.fileno()).st_ino for sock in socks), pending
    assert len(pending) == len(socks), pending
    for sock in socks:
        entry = by_inode[os.fstat(sock.fileno()).st_ino]
        assert (entry["local_address"], entry["local_port"]) == sock.getsockname()[:2], entry
        listens = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        peer = (None, None) if listens else sock.getpeername()[:2]
        assert (entry["peer_address"], entry["peer_port"]) == peer, entry
        assert (entry["cause"], entry["namespace"]) == (cause, namespace), entry
        assert entry["processes"] == [me()] and entry["text"] and entry["fix"], entry


@contextmanager
def named_namespace(name):
    """Makes a namespace as `ip netns` does, and gives a context manager that enters it."""

    @contextmanager
    def entered():
        with open("/proc/thread-self/ns/net") as home, open(Path("/run/netns", name)) as there:
            os.setns(there)
            try:
                yield
            finally:
                os.setns(home)

    subprocess.check_call(["ip", "netns", "add", name])
    try:
        with entered():
            ip("link set lo up")
        yield entered
    finally:
        subprocess.check_call(["ip", "netns", "delete", name])
