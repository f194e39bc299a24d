#!/usr/bin/env python3
"""On an enabled port, nginx gets kernel TLS if it asks, and otherwise SMC. TCP passes both cases.

Set CASE_SECONDS=90.
"""

import os
import ssl
import subprocess
import tempfile
from http.client import HTTPSConnection
from pathlib import Path

from lib.cases import needs
from lib.harness import CASE_SECONDS, main
from lib.smc_info import Reason, assert_returned
from lib.smc_netlink import returned
from lib.testbed import LOOPBACK, Namespace, is_smc, sh
from lib.utils import eventually, pattern

PAGE = pattern(1_000_003)
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; sendfile on;
    server {
        listen %(host)s:%(port)d ssl; root .; ssl_certificate cert; ssl_certificate_key key;
        %(settings)s
    }
}
"""
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey ed25519 -quiet -nodes -keyout key -out cert -subj /CN=nginx"
    f" -addext subjectAltName=IP:{LOOPBACK[0]}"
)


def enabled_namespace(net):
    return Namespace(net, str(LOOPBACK[1]))


def tls_senders():
    """Counts the namespace's sockets for which the kernel encrypts."""
    lines = Path("/proc/thread-self/net/tls_stat").read_text().splitlines()
    return int(dict(map(str.split, lines))["TlsCurrTxSw"])


def fetch_from_nginx(settings):
    """Fetches the page twice, and returns the connection, which is still open."""
    os.chdir(tempfile.mkdtemp())
    subprocess.run(MAKE_CERTIFICATE.split(), check=True, capture_output=True)
    Path("page").write_bytes(PAGE)
    values = {"host": LOOPBACK[0], "port": LOOPBACK[1], "settings": settings}
    Path("nginx.conf").write_text(NGINX_CONFIG % values)
    subprocess.Popen(["nginx", "-p", os.getcwd(), "-c", "nginx.conf", "-e", "stderr"])
    eventually(lambda: bool(sh("ss -Hltn")), timeout=CASE_SECONDS)
    client = HTTPSConnection(*LOOPBACK, context=ssl.create_default_context(cafile="cert"))
    for _ in range(2):
        client.request("GET", "/page")
        assert client.getresponse().read() == PAGE
    return client


def test_kernel_tls_returns_the_connection(net):
    with enabled_namespace(net):
        client = fetch_from_nginx("ssl_conf_command Options KTLS;")
        assert tls_senders() == 1
        if net.over_smc:
            assert_returned(client.sock, Reason.RETURN_BY_PEER)
            assert returned() == {Reason.RETURN_OPTION: 1, Reason.RETURN_BY_PEER: 1}


def test_tls_in_the_library_keeps_smc(net):
    with enabled_namespace(net):
        client = fetch_from_nginx("")
        assert is_smc(client.sock) == net.over_smc


if __name__ == "__main__":
    main(globals(), needs=needs(transport="d"))
