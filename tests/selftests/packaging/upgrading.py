#!/usr/bin/env python3
"""The package keeps settings over a reload, a boot and an upgrade, and programs outlive its module.

The cases run in order, on one installation.
"""

import os
import socket
from pathlib import Path

from lib import sysctls
from lib.cases import needs
from lib.harness import main
from lib.package_host import (
    attempt,
    deb,
    give_dkms_its_build,
    prepare_for_packages,
    run,
    smc_modules,
)
from lib.smc_info import NO_RETURN, Reason, assert_reason, assert_works_over_tcp, connected
from lib.smcctl import listing, smcctl
from lib.sockets import read_exactly
from lib.testbed import is_ours
from lib.utils import eventually, pattern

SAVED, SYSCTL_D = Path("/etc/smc-rs.toml"), Path("/etc/sysctl.d/60-smc.conf")
PORT, EXCLUDED_PORT = 5000, 5001
INSTALLED = needs(module="none", feature="systemd")


def sysctl(name):
    return (sysctls.DIRECTORY / name).read_text().strip()


def load_id():
    """Returns a number that changes whenever the module is loaded."""
    return Path("/sys/module/smc_rs").stat().st_ino


def reload(*prefix):
    smcctl("unload")
    assert smc_modules() == set()
    return run(*prefix, "modprobe", "smc_rs")


def assert_has_the_saved_settings():
    assert sysctl("adopt_ports") == f"{PORT}-{EXCLUDED_PORT}"
    assert listing("exclude") == {"ports": str(EXCLUDED_PORT), "peers": ["10.0.0.0/8"]}
    assert listing("ueid") == ["MY-NETWORK"]
    assert [(one["pnet_id"], one["interface"]) for one in listing("pnet")] == [("NET1", "lo")]


def plain_program_s_pair(net, port=PORT):
    """Returns a listener, a client and a server, which asked for TCP and have got SMC."""
    listener = socket.create_server((net.host, port))
    client, server = socket.create_connection((net.host, port)), listener.accept()[0]
    net.prove(client, server)
    return listener, client, server


def assert_outlives(net, change):
    listener, client, server = plain_program_s_pair(net)
    unread = pattern(50_000)
    client.sendall(unread)
    change()
    assert not any(map(is_ours, (listener, client, server)))
    assert read_exactly(server, len(unread)) == unread
    assert_works_over_tcp(client, server)
    assert_works_over_tcp(socket.create_connection((net.host, PORT)), listener.accept()[0])


def upgrade():
    run("dpkg", "--unpack", deb())
    give_dkms_its_build()
    return run("dpkg", "--configure", "smc-rs")


@needs(module="released")
def test_upgrade_from_the_last_release(net):
    (sysctls.DIRECTORY / "adopt_ports").write_text(str(PORT))
    assert not (sysctls.DIRECTORY / "exclude_ports").exists()
    assert "the new module is loaded" in upgrade()
    assert (sysctl("adopt_ports"), sysctl("exclude_ports")) == (str(PORT), "")
    plain_program_s_pair(net)


@INSTALLED
def test_installing_loads_nothing_and_nor_does_a_boot(_):
    upgrade()
    run("systemctl", "daemon-reload")
    run("systemctl", "start", "smc-rs")
    assert smc_modules() == set()


@INSTALLED
def test_modprobe_applies_sysctl_d_and_parameters(_):
    SYSCTL_D.write_text("net.smc.adopt_ports = 80\nnet.smc.smcr_testlink_time = 7\n")
    assert run("modprobe", "smc_rs", "local_device=0") == ""
    assert (sysctl("adopt_ports"), sysctl("smcr_testlink_time")) == ("80", "7")
    assert Path("/sys/module/smc_rs/parameters/local_device").read_text().strip() in ("0", "N")


@INSTALLED
def test_modprobe_restores_the_file_over_sysctl_d(_):
    smcctl("disable")
    smcctl("enable", PORT, EXCLUDED_PORT)
    smcctl("exclude", "add", EXCLUDED_PORT, "10.0.0.0/8")
    smcctl("ueid", "add", "my-network")
    smcctl("pnet", "add", "net1", "--interface", "lo")
    smcctl("save")
    for prefix in ([], ["unshare", "--net"]):
        assert reload(*prefix) == ""
        assert_has_the_saved_settings()
        assert sysctl("smcr_testlink_time") == "7"


@INSTALLED
def test_socket_that_loads_the_module_obeys_the_exclusions(net):
    smcctl("unload")
    listener = net.new()
    assert sysctl("exclude_ports") == str(EXCLUDED_PORT)
    listener.bind((net.host, EXCLUDED_PORT))
    listener.listen()
    client, server = connected(net, listener)
    assert_reason(client, Reason.EXCLUDED)
    assert_works_over_tcp(client, server)


@INSTALLED
def test_boot_restores_the_file_over_sysctl_d(net):
    """The boot's first transaction runs again, with and without the line that loads the module."""
    units = ["smc-rs", "systemd-sysctl", "systemd-modules-load"]
    for modules in ("", "smc_rs\n"):
        Path("/etc/modules-load.d/smc_rs.conf").write_text(modules)
        run("systemctl", "stop", *units)
        smcctl("unload")
        run("systemctl", "start", "sysinit.target")
        assert run("systemctl", "is-active", *units) == "active\n" * len(units)
        assert_has_the_saved_settings()
        assert sysctl("smcr_testlink_time") == "7"
    plain_program_s_pair(net)


@INSTALLED
def test_bad_file_is_named_and_the_module_loads(_):
    good = SAVED.read_text()
    SAVED.write_text(f"{good}oops\n")
    complaint = f"{SAVED}, line {len(good.splitlines()) + 1}: "
    try:
        assert complaint in reload() and complaint in run("dmesg")
        assert (sysctl("adopt_ports"), sysctl("exclude_ports")) == ("80", "")
        assert attempt("systemctl", "restart", "smc-rs").returncode != 0
    finally:
        SAVED.write_text(good)
    smcctl("restore")


@INSTALLED
def test_upgrade_under_a_live_connection_keeps_unsaved_settings(net):
    saved, before = SAVED.read_text(), load_id()
    smcctl("enable", 6000)
    assert_outlives(net, upgrade)
    assert load_id() != before and SAVED.read_text() == saved
    plain_program_s_pair(net, 6000)
    smcctl("disable", 6000)
    assert_has_the_saved_settings()


@INSTALLED
def test_upgrade_leaves_the_module_to_a_connection_that_cannot_return(net):
    before = load_id()
    with sysctls.changed(ece_mask=NO_RETURN):
        _, client, server = plain_program_s_pair(net)
    said = run("/var/lib/dpkg/info/smc-rs.postinst", "configure")
    assert "the old module stays" in said and str(os.getpid()) in said, said
    assert load_id() == before
    net.prove(client, server)


@INSTALLED
def test_removal_under_a_live_connection_keeps_the_file_until_a_purge(net):
    assert_outlives(net, lambda: run("dpkg", "--remove", "smc-rs"))
    assert smc_modules() == set() and SAVED.exists()
    run("dpkg", "--purge", "smc-rs")
    assert not SAVED.exists()


def set_up():
    if "systemd" in os.environ["SMC_FEATURES"]:
        is_active = ["systemctl", "is-active", "sysinit.target"]
        eventually(lambda: attempt(*is_active).stdout, "active\n", 120)
    prepare_for_packages()


if __name__ == "__main__":
    main(globals(), setup=set_up)
