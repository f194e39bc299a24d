#!/usr/bin/env python3
"""With the package installed, Debian's own units and a runtime's containers run on SMC.

The set-up is that of docs/using.md.
"""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from lib.cases import STOCK, needs
from lib.harness import main
from lib.package_host import attempt, deb, give_dkms_its_build, prepare_for_packages, run
from lib.redis_echo import assert_redis_echoes_past_tcp
from lib.smc_info import Mode
from lib.smcctl import listing
from lib.sockets import read_exactly, tcp_data_segments
from lib.sysctls import ip
from lib.utils import State, eventually, listed_sockets, module_uses, pattern

BRIDGE, PUBLIC, PUBLISHED_PORT = "172.17.0.1", "192.0.2.1", 16379
FIREWALL = f"""
table ip nat {{
    chain prerouting {{
        type nat hook prerouting priority dstnat
        ip daddr {PUBLIC} tcp dport {PUBLISHED_PORT} dnat to 172.17.0.2:6379
    }}
    chain postrouting {{
        type nat hook postrouting priority srcnat
        ip saddr 172.17.0.0/16 oifname != "bridge0" masquerade
        ct status dnat masquerade
    }}
}}
"""
MODULES = ["bridge", "veth", "nft_chain_nat", "nft_ct", "nft_masq", "nft_nat"]


def process_of(unit):
    """Returns a unit's process, after checking that the unit is as Debian ships it."""
    facts = run("systemctl", "show", "-p", "FragmentPath,DropInPaths,MainPID", unit)
    facts = dict(line.split("=", 1) for line in facts.splitlines())
    assert facts["FragmentPath"].startswith("/usr/lib/") and not facts["DropInPaths"], facts
    return int(facts["MainPID"])


def commands_on_smc_d(port):
    entries = listing("ss", "--transport", "smc-d", "--port", port)
    return {one["command"] for entry in entries for one in entry["processes"]}


@contextmanager
def under_smcctl_run(unit, port, *settings):
    """Debian's unit with the drop-in of docs/using.md, and with further `settings`."""
    shipped = Path(f"/usr/lib/systemd/system/{unit}.service").read_text().splitlines()
    (command,) = (line.partition("=")[2] for line in shipped if line.startswith("ExecStart="))
    drop_in = Path(f"/etc/systemd/system/{unit}.service.d/smc.conf")
    drop_in.parent.mkdir(exist_ok=True)
    lines = ["[Service]", "ExecStart=", f"ExecStart=smcctl run {command}", *settings]
    drop_in.write_text("\n".join(lines) + "\n")
    run("systemctl", "daemon-reload")
    try:
        run("systemctl", "start", unit)
        eventually(lambda: listed_sockets().get((port, 0)), State.LISTEN, timeout=60)
        pid = run("systemctl", "show", "--value", "-p", "MainPID", unit).strip()
        assert "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text()
        yield
    finally:
        run("systemctl", "stop", unit)
        drop_in.unlink()
        run("systemctl", "daemon-reload")


def assert_redis_is_on_smc(net):
    with net.new() as client:
        client.connect(("127.0.0.1", 6379))
        assert_redis_echoes_past_tcp(client)
        assert "redis-server" in commands_on_smc_d(6379)


def test_run_in_the_redis_unit_loads_the_module_without_proc_sys(net):
    assert not Path("/sys/module/smc_rs").exists()
    with under_smcctl_run("redis-server", 6379, "ProcSubset=pid"):
        assert_redis_is_on_smc(net)


def test_run_in_the_redis_unit(net):
    with under_smcctl_run("redis-server", 6379):
        assert_redis_is_on_smc(net)


def test_run_in_the_memcached_unit(net):
    # Its start-up script writes there, and the guest's /run is new.
    run("systemd-tmpfiles", "--create", "memcached.conf")
    value = pattern(500_000)
    with under_smcctl_run("memcached", 11211), net.new() as client:
        client.connect(("127.0.0.1", 11211))
        before = tcp_data_segments()
        client.sendall(b"set key 0 0 %d\r\n%b\r\nget key\r\n" % (len(value), value))
        reply = b"STORED\r\nVALUE key 0 %d\r\n%b\r\nEND\r\n" % (len(value), value)
        assert read_exactly(client, len(reply)) == reply and tcp_data_segments() == before
        assert "memcached" in commands_on_smc_d(11211)


def test_run_with_only_ipv6_and_no_view_of_the_kernel(_):
    settings = ["RestrictAddressFamilies=AF_INET6", "ProcSubset=pid", "InaccessiblePaths=/sys"]
    script = (
        "from socket import *; listener = create_server(('::1', 0), family=AF_INET6);"
        "print(create_connection(listener.getsockname()[:2]).getsockopt(286, 256))"
    )
    settings += ["Type=oneshot", "StandardOutput=file:/run/mode"]
    options = [f"--property={setting}" for setting in settings]
    run("systemd-run", *options, "smcctl", "run", "python3", "-c", script)
    assert int(Path("/run/mode").read_text()) == Mode.D


def test_the_boot_s_own_units_switch_it_on(_):
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    Path("/etc/modules-load.d/smc_rs.conf").write_text("smc_rs\n")
    Path("/etc/sysctl.d/60-smc.conf").write_text("net.smc.adopt_ports = 80,6379\n")
    run("systemctl", "restart", "systemd-modules-load", "systemd-sysctl")
    assert Path("/proc/sys/net/smc/adopt_ports").read_text() == "80,6379\n"


def test_redis_unit(net):
    run("systemctl", "start", "redis-server")
    assert "Seccomp:\t2" in Path(f"/proc/{process_of('redis-server')}/status").read_text()
    assert_redis_is_on_smc(net)
    run("systemctl", "stop", "redis-server")


def server_connections(*prefix):
    stats = json.loads(run(*prefix, "smcctl", "stats", "--json"))
    assert not stats["fallbacks"], stats
    return stats["transports"]["SMC-D"]["server_connections"]


def test_nginx_unit(_):
    page = pattern(3_000_000)
    Path("/var/www/html/page").write_bytes(page)
    run("systemctl", "start", "nginx")
    assert process_of("nginx")
    connections, segments = server_connections(), tcp_data_segments()
    assert subprocess.check_output(["curl", "-sf", "http://127.0.0.1/page"]) == page
    # The counter takes each end's FIN for data.
    assert server_connections() == connections + 1 and tcp_data_segments() <= segments + 2
    run("systemctl", "stop", "nginx")


def join_bridge(name, address):
    ip(f"netns add {name}", f"link add {name} master bridge0 up type veth peer eth0 netns {name}")
    for command in (f"address add {address}/16 dev eth0", "link set eth0 up", "link set lo up"):
        run("ip", "-n", name, *command.split())
    run("ip", "-n", name, "route", "add", "default", "via", BRIDGE)


def container(name, *command):
    """Returns the command for an unprivileged container, set up as docs/containers.md says."""
    bundle = Path("/run/bundles", name)
    (bundle / "root").mkdir(parents=True, exist_ok=True)
    for link in ("lib", "lib64"):
        if not (bundle / "root" / link).is_symlink():
            (bundle / "root" / link).symlink_to(f"usr/{link}")
    namespaces = [{"type": kind} for kind in ("pid", "mount", "ipc", "uts")]
    config = {
        "ociVersion": "1.0.2",
        "root": {"path": "root", "readonly": True},
        "process": {
            "args": command,
            "cwd": "/",
            "env": ["PATH=/usr/bin"],
            "user": {"uid": 65534, "gid": 65534},
            "noNewPrivileges": True,
        },
        "mounts": [
            {"destination": "/proc", "type": "proc"},
            {"destination": "/dev", "type": "tmpfs"},
            {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]},
        ],
        "linux": {
            "namespaces": [*namespaces, {"type": "network", "path": f"/run/netns/{name}"}],
            "sysctl": {"net.smc.adopt_ports": "0-65535"},
        },
    }
    (bundle / "config.json").write_text(json.dumps(config))
    return ["crun", "run", "--bundle", bundle, name]


def test_two_containers_behind_a_masquerading_bridge(_):
    ip("link add bridge0 up type bridge", f"address add {BRIDGE}/16 dev bridge0")
    join_bridge("server", "172.17.0.2")
    join_bridge("client", "172.17.0.3")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    run("nft", "-f", "-", input=FIREWALL)
    in_server = ["ip", "netns", "exec", "server"]
    redis = container("server", "redis-server", "--protected-mode", "no", "--save", "")
    server = subprocess.Popen(redis, stdout=subprocess.DEVNULL)
    eventually(lambda: ":6379" in run(*in_server, "ss", "-ltn"), timeout=60)

    value = pattern(300_000).hex()
    paths = [("172.17.0.2", 6379, "172.17.0.3"), (PUBLIC, PUBLISHED_PORT, BRIDGE)]
    for host, port, seen_as in paths:
        cli = container("client", "redis-cli", "-h", host, "-p", str(port))
        before = server_connections(*in_server)
        echo, about = run(*cli, input=f"ECHO {value}\nCLIENT INFO\n").split("\n", 1)
        assert echo == value and f" addr={seen_as}:" in about, about
        assert server_connections(*in_server) == before + 1
    run("crun", "kill", "server")
    assert server.wait() == 0


def test_package_is_removed_with_the_ports_still_enabled(_):
    eventually(module_uses, 0)
    run("dpkg", "--remove", "smc-rs")
    assert not Path("/sys/module/smc_rs").exists()


def set_up():
    # The system never gets to `running`, as some of Debian's units need a writable root.
    eventually(lambda: attempt("systemctl", "is-active", "sysinit.target").stdout, "active\n", 120)
    prepare_for_packages(*MODULES)
    give_dkms_its_build()
    run("dpkg", "--install", deb())


if __name__ == "__main__":
    main(globals(), needs=needs(kernel=STOCK, module="none", feature="systemd"), setup=set_up)
