#!/usr/bin/env python3
"""Unchanged servers and their clients: the data is right, and no connection falls back.

Takes longer than most: give it CASE_SECONDS=180.
"""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

from lib import launcher, postgres
from lib.harness import CASE_SECONDS, main
from lib.sockets import tcp_data_segments
from lib.utils import State, eventually, listed_sockets, pattern

# TCP carries three handshake messages for an SMC connection, and two FINs.
SEGMENTS_FOR_EACH_CONNECTION = 5
NGINX_WORKERS = 3
NGINX_CONFIG = """
daemon off; pid nginx.pid; worker_processes %(workers)d; events {}
http {
    log_format worker $pid; access_log workers worker; sendfile on; tcp_nopush on;
    client_body_temp_path uploading; client_max_body_size 0;
    server { listen %(host)s:%(port)d reuseport; root files; dav_methods PUT; }
}
"""
WRK_SCRIPT = """
local expected = io.open("files/small", "rb"):read("*a")
function response(status, headers, body)
    if status ~= 200 or body ~= expected then os.exit(1) end
end
"""
POSTGRES_ROWS = 20_000


class Site:
    """Runs programs in the current directory, with the stack under test."""

    def __init__(self, net):
        self.host = net.host
        self.log = Path("transports").absolute()
        self.environment = launcher.environment(net.stack, self.log)
        self.launcher = launcher.prefix(net.stack)
        with socket.create_server((self.host, 0)) as unused:
            self.port = unused.getsockname()[1]

    def run(self, *command, feed=b""):
        words = [*self.launcher, *map(str, command)]
        return subprocess.check_output(words, env=self.environment, input=feed)

    @contextmanager
    def serving(self, *command, stop=signal.SIGTERM, **options):
        words = [*self.launcher, *map(str, command)]
        with open("server.log", "ab") as log:
            server = subprocess.Popen(
                words, env=self.environment, stdout=log, stderr=log, **options
            )
        try:
            eventually(lambda: server.poll() is not None or self.listens(), timeout=CASE_SECONDS)
            assert server.poll() is None, f"{command[0]} did not start"
            yield server
        except BaseException:
            print(re.sub(r"(?m)^", "# ", Path("server.log").read_text()[-2000:]), flush=True)
            raise
        finally:
            server.send_signal(stop)
            server.wait()

    def listens(self):
        return listed_sockets().get((self.port, 0)) == State.LISTEN


@contextmanager
def site_for(net, connections):
    """Gives a Site, and then checks that it made enough connections, all on the transport."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.chmod(directory, 0o777)
        site, before = Site(net), tcp_data_segments()
        yield site
        segments, transports = tcp_data_segments() - before, site.log.read_text().splitlines()
    assert set(transports) == {launcher.logged_name(net.stack)}, set(transports)
    assert len(transports) >= connections, f"only {len(transports)} connections"
    # Twice the need, for connections that were never accepted and for an earlier case's last FINs.
    stayed_off_tcp = segments <= 2 * SEGMENTS_FOR_EACH_CONNECTION * len(transports)
    assert stayed_off_tcp or not net.over_smc, f"{segments} TCP segments"


def test_redis(net):
    with site_for(net, connections=16) as site:
        settings = ["--bind", site.host, "--port", site.port, "--protected-mode", "no"]
        address, value = ["-h", site.host, "-p", site.port], pattern(3_000_017)
        with site.serving("redis-server", *settings, "--save", ""):
            for pipeline in (1, 16):
                load = ["-t", "incr", "-n", 1600, "-c", 8, "-P", pipeline]
                site.run("redis-benchmark", *address, *load, "-q")
                count = int(site.run("redis-cli", *address, "getdel", "counter:__rand_int__"))
                # The tool may send some pipelines more than it was asked for.
                assert 1600 <= count <= 1600 + 8 * pipeline, count
            site.run("redis-cli", *address, "-x", "set", "large", feed=value)
            assert site.run("redis-cli", *address, "--raw", "get", "large") == value + b"\n"


def test_nginx_with_curl_and_wrk(net):
    with site_for(net, connections=50) as site:
        large, small = pattern(5_000_011, 1), pattern(3001, 2)
        Path("files").mkdir()
        Path("files").chmod(0o777)
        Path("files/small").write_bytes(small)
        Path("sent").write_bytes(large)
        Path("check.lua").write_text(WRK_SCRIPT)
        settings = {"workers": NGINX_WORKERS, "host": site.host, "port": site.port}
        Path("nginx.conf").write_text(NGINX_CONFIG % settings)
        url, curl = f"http://{site.host}:{site.port}", ["curl", "-sS", "--fail", "--noproxy", "*"]
        with site.serving("nginx", "-p", os.getcwd(), "-c", "nginx.conf", "-e", "stderr"):
            site.run(*curl, "--upload-file", "sent", f"{url}/large")
            assert Path("files/large").read_bytes() == large
            assert site.run(*curl, f"{url}/large") == large
            assert site.run(*curl, "-r", "70001-300006", f"{url}/large") == large[70001:300007]
            assert site.run(*curl, "-H", "Connection: close", f"{url}/small?[1-40]") == small * 40
            load = ["-t", 2, "-c", 8, "-d", 2, "--timeout", CASE_SECONDS, "-s", "check.lua"]
            summary = site.run("wrk", *load, f"{url}/small").decode()
            assert re.search(r"\b[1-9]\d* requests in", summary), summary
            assert "Socket errors" not in summary, summary
        assert len(set(Path("workers").read_text().split())) == NGINX_WORKERS


def test_postgresql_with_pgbench(net):
    with site_for(net, connections=7) as site:
        tools = postgres.copy_cluster(Path("data"))
        address = ["-h", site.host, "-p", site.port]
        login = [*address, "-U", "postgres", "-d", "postgres"]
        rows = pattern(32 * POSTGRES_ROWS).hex("\n", 32).encode() + b"\n"

        def query(*statements, feed=b""):
            commands = [word for statement in statements for word in ("-c", statement)]
            return site.run(tools / "psql", *login, "-qAt", *commands, feed=feed)

        server = [tools / "postgres", "-D", "data", *address, "-F"]
        with site.serving(*server, user="postgres", stop=signal.SIGQUIT):
            log = Path("server.log")
            eventually(lambda: "ready to accept" in log.read_text(), timeout=CASE_SECONDS)
            copy = ["create table t (line text)", "copy t from stdin", "copy t to stdout"]
            assert query(*copy, feed=rows) == rows
            site.run(tools / "pgbench", *login, "--initialize", "--quiet", "--no-vacuum")
            site.run(tools / "pgbench", *login, "--no-vacuum", "-c", 4, "-j", 2, "-t", 25)
            count, *sums = query(
                "select count(*) from pgbench_history",
                "select sum(delta) from pgbench_history",
                "select sum(abalance) from pgbench_accounts",
                "select sum(tbalance) from pgbench_tellers",
                "select sum(bbalance) from pgbench_branches",
            ).split()
            assert int(count) == 100 and len(sums) == 4 and len(set(sums)) == 1, (count, sums)


def test_iperf3(net):
    with site_for(net, connections=7) as site:
        length = 4 << 20
        data = pattern(4 * length)
        Path("sent").write_bytes(data)
        server = ["iperf3", "--server", "--one-off", "--bind", site.host, "--port", site.port]
        client = ["iperf3", "--client", site.host, "--port", site.port, "--json"]
        with site.serving(*server, "--file", "sent"):
            site.run(*client, "--reverse", "--bytes", length, "--file", "received")
        received = Path("received").read_bytes()
        assert len(received) >= length and data.startswith(received), len(received)
        with site.serving(*server):
            load = ["--bidir", "--parallel", 2, "--zerocopy", "--time", 1]
            streams = json.loads(site.run(*client, *load))["end"]["streams"]
        assert len(streams) == 4
        # The run ends with data in flight, so fewer bytes arrive than were sent.
        assert all(0 < one["receiver"]["bytes"] for one in streams), streams


def test_netperf(net):
    with site_for(net, connections=27) as site:
        length = 4 << 20
        Path("sent").write_bytes(pattern(1 << 20))

        def measure(test, amount, *options):
            """The bytes that this end sent and received, and then the other end."""
            fields = "LOCAL_BYTES_SENT,LOCAL_BYTES_RECVD,REMOTE_BYTES_SENT,REMOTE_BYTES_RECVD"
            target = ["-4", "-H", site.host, "-p", site.port, "-P", 0, "-F", "sent"]
            row = site.run(
                "netperf", *target, "-t", test, "-l", -amount, "--", *options, "-o", fields
            )
            return [int(count) for count in row.split(b",")]

        with site.serving("netserver", "-D", "-4", "-L", site.host, "-p", site.port):
            # Each send is larger than a buffer, and netperf stops at one that is cut short.
            assert measure("TCP_STREAM", length, "-m", 1 << 20) == [length, 0, 0, length]
            sent, received, their_sent, _ = measure("TCP_MAERTS", length)
            assert sent == 0 and their_sent >= received >= length
            assert measure("TCP_RR", 200, "-r", "100,3000") == [20_000, 600_000, 600_000, 20_000]
            assert measure("TCP_CRR", 20, "-r", "100,3000") == [2000, 60_000, 60_000, 2000]


if __name__ == "__main__":
    main(globals())
