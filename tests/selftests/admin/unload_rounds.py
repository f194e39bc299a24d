#!/usr/bin/env python3
"""Rounds of unloading, loading and enabling give redis-benchmark and pgbench no error.

$ROUNDS is the number of rounds, 20 by default. A listener that was given back stays TCP, so each
round starts its own servers and clients, which run until the next round has enabled SMC again.
Those of the first round run to the end.
"""

import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from lib import ktap
from lib.harness import main, run_each_without_limit
from lib.module import is_loaded, load
from lib.postgres import copy_cluster
from lib.smcctl import listing, smcctl
from lib.sockets import smc_transport
from lib.utils import eventually

ROUNDS = int(os.environ.get("ROUNDS", "20"))
# No single step may take longer, even under load on an emulated debug kernel.
STEP_SECONDS = 180
FIRST_PORT = 7000
PORTS = f"{FIRST_PORT}-{FIRST_PORT + 2 * ROUNDS}"
CLIENTS = 2
ENDLESS = 2_000_000_000
# The division ends the client if the answer isn't the one to its own request.
PGBENCH_SCRIPT = r"""
\set n random(1, 1000000000)
insert into history values (:n) returning n as echoed, repeat('x', 5000) as filler \gset
\if :echoed != :n
\set wrong 1 / 0
\endif
"""


class Program:
    """A program with its output in a file."""

    def __init__(self, name, *command, **options):
        self.log = Path(f"{name}.log")
        with self.log.open("wb") as log:
            words = list(map(str, command))
            self.process = subprocess.Popen(words, stdout=log, stderr=log, **options)

    def output(self):
        return self.log.read_text()

    def assert_runs(self):
        assert self.process.poll() is None, f"{self.log}: {self.output()[-1000:]}"

    def await_words(self, words):
        eventually(lambda: self.assert_runs() or words in self.output(), timeout=STEP_SECONDS)

    def stop(self, with_signal):
        self.assert_runs()
        self.process.send_signal(with_signal)
        return self.process.wait(STEP_SECONDS)


class Workload:
    """Redis and PostgreSQL, each with clients that keep their connections. Redis has one more
    client, which connects anew for each request."""

    def __init__(self, host, number, cluster, tools):
        self.host, self.tools = host, tools
        self.redis_port = FIRST_PORT + 2 * number
        self.postgres_port = self.redis_port + 1
        address = ["-h", host, "-p", self.postgres_port]
        self.login = [*address, "-U", "postgres", "-d", "postgres"]
        settings = ["--bind", host, "--port", self.redis_port, "--protected-mode", "no"]
        self.redis = Program(f"redis{number}", "redis-server", *settings, "--save", "")
        server = [tools / "postgres", "-D", cluster, *address, "-F"]
        self.postgres = Program(f"postgres{number}", *server, user="postgres")
        self.redis.await_words("Ready to accept")
        self.postgres.await_words("ready to accept")
        self.query("create table history (n bigint)")

        # The clients yield the CPU to the commands under test, and to servers that start.
        benchmark = [
            "nice",
            "redis-benchmark",
            "-h",
            host,
            "-p",
            self.redis_port,
            "-n",
            ENDLESS,
            "--csv",
        ]
        self.steady = Program(f"steady{number}", *benchmark, "-c", CLIENTS, "-P", 16, "incr", "a")
        self.fickle = Program(f"fickle{number}", *benchmark, "-c", 1, "-k", 0, "incr", "b")
        load = ["--no-vacuum", "-c", CLIENTS, "-T", ENDLESS, "-f", "script.sql"]
        self.pgbench = Program(f"pgbench{number}", "nice", tools / "pgbench", *self.login, *load)
        self.connections = []

    def query(self, *statements):
        commands = [word for statement in statements for word in ("-c", statement)]
        words = [self.tools / "psql", *self.login, "-qAt", *commands]
        return subprocess.check_output(list(map(str, words)), text=True, timeout=STEP_SECONDS)

    def ask_redis(self, command):
        with socket.create_connection((self.host, self.redis_port), STEP_SECONDS) as sock:
            sock.sendall(f"{command}\r\nquit\r\n".encode())
            return sock.makefile().read()

    def assert_runs(self):
        for program in (self.redis, self.postgres, self.steady, self.fickle, self.pgbench):
            program.assert_runs()
        for client in (self.steady, self.fickle, self.pgbench):
            assert not re.search("(?i)error|abort|fail", client.output()), client.output()

    def received_over_smc(self):
        """Returns the bytes of each lasting connection that SMC carries, by its two ports."""
        pids = {self.steady.process.pid, self.pgbench.process.pid}
        return {
            (one["local_port"], one["peer_port"]): one["bytes_received"]
            for one in listing("ss", "--transport", smc_transport())
            if pids & {process["pid"] for process in one["processes"]}
        }

    def received_over_tcp(self):
        """Returns the bytes that TCP has counted for each of those connections."""
        ports = " or ".join(f"sport = :{port}" for port, _ in self.connections)
        text = subprocess.check_output(["ss", "-HOtin", "state", "established", ports], text=True)
        rows = re.findall(r":(\d+) +\S+:(\d+) .*bytes_received:(\d+)", text)
        received = {(int(local), int(peer)): int(count) for local, peer, count in rows}
        return {ports: received[ports] for ports in self.connections}

    def await_progress(self, received):
        """Waits until every lasting connection, and the client that reconnects, have got on."""

        def counts():
            self.assert_runs()
            return received() | {"requests": int(self.ask_redis("incrby b 0").split()[0][1:])}

        def stalled():
            now = counts()
            return [key for key, count in before.items() if now[key] <= count]

        before = counts()
        eventually(stalled, [], STEP_SECONDS)

    def prove_smc(self):
        def is_under_way():
            self.assert_runs()
            # A client's first connection, for its set-up, never receives this much.
            busy = [ports for ports, count in self.received_over_smc().items() if count > 4000]
            self.connections = busy
            return len(busy) == 2 * CLIENTS

        eventually(is_under_way, timeout=STEP_SECONDS)
        self.await_progress(self.received_over_smc)

    def prove_tcp(self):
        self.await_progress(self.received_over_tcp)

    def finish(self):
        self.assert_runs()
        assert "total_error_replies:0\n" in self.ask_redis("info stats")
        for client in (self.steady, self.fickle):
            assert client.stop(signal.SIGTERM) == -signal.SIGTERM
        # pgbench takes this signal for the end of its time, and ends in good order.
        assert self.pgbench.stop(signal.SIGALRM) == 0, self.pgbench.output()
        summary = self.pgbench.output()
        assert "number of failed transactions: 0 " in summary, summary
        rows = int(self.query("select count(*) from history", "drop table history"))
        assert f"transactions actually processed: {rows}\n" in summary, (rows, summary)
        assert self.redis.stop(signal.SIGTERM) == self.postgres.stop(signal.SIGINT) == 0


def test_no_client_sees_an_error(net):
    assert ROUNDS > 0
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.chmod(directory, 0o777)
        Path("script.sql").write_text(PGBENCH_SCRIPT)
        tools = copy_cluster(Path("first"))
        copy_cluster(Path("later"))
        smcctl("enable", PORTS)
        running = []
        for number in range(ROUNDS):
            newest = Workload(net.host, number, "later" if number else "first", tools)
            running.append(newest)
            newest.prove_smc()
            smcctl("unload", "--timeout", STEP_SECONDS)
            assert not is_loaded()
            for workload in running:
                workload.prove_tcp()
            load()
            smcctl("enable", PORTS)
            for workload in running:
                workload.prove_tcp()
            if number:
                running.pop().finish()
            ktap.comment(f"round {number + 1}: {len(newest.connections)} connections left SMC")
        running.pop().finish()
        smcctl("disable")


if __name__ == "__main__":
    main(globals(), run=run_each_without_limit)
