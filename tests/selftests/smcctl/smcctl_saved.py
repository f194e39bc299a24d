#!/usr/bin/env python3
"""`smcctl save` and `restore`, and the file between them. It reloads the module."""

import os
import stat
from contextlib import contextmanager
from pathlib import Path

from lib import module, pnet_table, sysctls
from lib.cases import STOCK, needs, variants
from lib.harness import main
from lib.smc_info import Mode, Reason, assert_reason, assert_works_over_tcp, connected, info
from lib.smcctl import NOBODY, assert_refused, listing, smcctl
from lib.sysctls import ip
from lib.testbed import sh

FILE = Path("/etc/smc-rs.toml")
# Every later release must read this file of format 1, so it never changes.
VERSION_1 = """\
# Settings of smc_rs, which are applied whenever the module is loaded.
# `smcctl save` writes this file, and `smcctl restore` applies it after an edit.
version = 1
ports = "5432,8000-8099"
exclude_ports = "8080"
exclude_peers = [
    "10.0.0.0/8",
    "2001:db8::/32",
]
eids = [
    "MY-NETWORK",
]
pnet_ids = [
    { id = "NET1", interface = "late0" },
    { id = "NET1", device = "rxe_late", port = 1 },
]
"""
IN_VERSION_1 = {
    "ports": "5432,8000-8099",
    "exclude_ports": "8080",
    "exclude_peers": ["10.0.0.0/8", "2001:db8::/32"],
    "eids": ["MY-NETWORK"],
    "pnet_ids": [
        {"pnet_id": "NET1", "interface": "late0", "device": None, "port": None},
        {"pnet_id": "NET1", "interface": None, "device": "rxe_late", "port": 1},
    ],
}
NOTHING = {"ports": "", "exclude_ports": "", "exclude_peers": [], "eids": [], "pnet_ids": []}
EMPTYING = 'ports = ""\nexclude_ports = []\nexclude_peers = ""\neids = []\npnet_ids = []\n'


def live():
    """Returns the settings as the module has them, without the code under test."""
    texts = {
        name: (sysctls.DIRECTORY / name).read_text().strip()
        for name in ("adopt_ports", "exclude_ports", "exclude_peers")
    }
    return {
        "ports": texts["adopt_ports"],
        "exclude_ports": texts["exclude_ports"],
        "exclude_peers": texts["exclude_peers"].replace(",", " ").split(),
        "eids": listing("ueid"),
        "pnet_ids": listing("pnet"),
    }


def restore(text):
    FILE.write_text(text)
    return listing("restore")


def start_with_nothing():
    restore(EMPTYING)
    assert live() == NOTHING
    FILE.unlink()


def test_settings_outlast_a_reload(net):
    smcctl("enable", "5432,8000-8099")
    smcctl("exclude", "add", "8080", "2001:db8::/32", "10.0.0.0/8")
    smcctl("ueid", "add", "my-network")
    pnet_table.add("NET1", "late0", "rxe_late")
    assert listing("save", umask=0o077) == live() == IN_VERSION_1
    assert stat.S_IMODE(FILE.stat().st_mode) == 0o644
    smcctl("unload")
    module.load()
    assert live() == NOTHING
    assert str(FILE) in smcctl("restore")
    assert live() == IN_VERSION_1

    listener = net.new()
    listener.bind((net.host, 8080))
    listener.listen()
    client, server = connected(net, listener)
    assert_reason(client, Reason.EXCLUDED)
    assert_works_over_tcp(client, server)


def test_file_of_version_1(_):
    start_with_nothing()
    assert restore(VERSION_1) == live() == IN_VERSION_1
    FILE.unlink()
    smcctl("save")
    assert FILE.read_text() == VERSION_1


def test_file_as_people_write_it(_):
    start_with_nothing()
    text = """\ufeff
    # No version, and Windows's line ends.
    ports = ["8000 - 8099", 'postgresql']

    exclude_ports=8080
    exclude_peers = " 2001:DB8::1/32; 10.1.2.3/8 "
    eids = ["my-network ", "My-Network"]
    [[pnet_ids]]
    id = "net1"
    interface = "late0"
    device = "rxe_late"
    """
    assert restore(text.replace("\n", "\r\n")) == live() == IN_VERSION_1


def test_restore_replaces_what_the_file_names_and_leaves_the_rest(_):
    restore(VERSION_1)
    restore('eids = "a,b,c,d"\npnet_ids = [{ id = "NET2", interface = "late0" }]')
    pnet = {"pnet_id": "NET2", "interface": "late0", "device": None, "port": None}
    assert live() == IN_VERSION_1 | {"eids": list("ABCD"), "pnet_ids": [pnet]}
    restore(VERSION_1)
    restore("")
    assert live() == IN_VERSION_1


def test_bad_line_is_named_and_changes_nothing(_):
    peers = "".join(f'"10.0.{n // 256}.{n % 256}",\n' for n in range(1025))
    bad = [
        ("exclude_ports = 80,443", 3, ""),
        ('exclude_ports = "22', 3, ""),
        ('ports = "81"', 3, "duplicate"),
        ('Exclude_Ports = "22"', 3, "'Exclude_Ports' is not one of"),
        ("[exclude]\nports = 22", 3, "'exclude' is not one of"),
        ("exclude_ports.tcp = 22", 3, "in quotes"),
        ("exclude_ports = true", 3, "in quotes"),
        ("exclude_ports = [\n22,\n65536]", 5, "65535"),
        ('exclude_peers = [\n"::1",\n"db1\\u001b[2J"]', 5, "not an IP address"),
        (f"exclude_peers = [\n{peers}]", 1028, "at most 1024"),
        ('eids = ["a b"]', 3, "an EID has"),
        ('eids = ["a", "b", "c", "d",\n"e"]', 4, "at most 4"),
        ('pnet_ids = "net1"', 3, "give a list"),
        ('pnet_ids = [\n{ id = "net1" }]', 4, "an interface or a device"),
        ('[[pnet_ids]]\nid = "net-1"', 4, "a PNET ID has"),
        ('[[pnet_ids]]\nid = "a"\neth = "eth0"', 5, "'eth' is not one of"),
        ('[[pnet_ids]]\nid = "a"\ndevice = "d"\nport = 3', 6, "1 or 2"),
        (f'[[pnet_ids]]\nid = "a"\ninterface = "{"e" * 16}"', 5, "up to 15"),
        ('pnet_ids = [{id="a",interface="e"},\n{id="b",interface="e"}]', 4, "entry already"),
        ("colour = 1\nversion = 2", 4, "version = 1"),
        ("# caf\udce9", 3, "UTF-8"),
    ]
    restore(VERSION_1)
    for lines, number, words in bad:
        text = f'# A good line.\nports = "80"\n{lines}\n'.encode(errors="surrogateescape")
        FILE.write_bytes(text)
        assert_refused(["restore"], 1, f"{FILE}, line {number}: ")
        assert_refused(["save"], 1, words)
        assert FILE.read_bytes() == text
    assert live() == IN_VERSION_1


def test_save_keeps_comments_owner_mode_and_link(_):
    start_with_nothing()
    target = Path("/etc/elsewhere.toml")
    target.write_text('# Ours.\nports = 80 # The web.\n# Audited.\nexclude_ports = "ssh"\n')
    target.chmod(0o640)
    os.chown(target, 1, 2)
    FILE.symlink_to(target)
    smcctl("restore")
    smcctl("enable")
    smcctl("save")
    kept = '# Ours.\nports = "all" # The web.\n# Audited.\nexclude_ports = "ssh"\n'
    assert target.read_text().startswith(kept) and "version = 1" in target.read_text()
    found = target.stat()
    assert (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == (0o640, 1, 2)
    assert FILE.is_symlink()
    FILE.unlink()


def test_full_disk_leaves_the_old_file(_):
    disk = Path("/run/small")
    sh(f"mount --mkdir -t tmpfs -o size=4k tmpfs {disk}")
    (disk / "old").write_text('ports = "1"\n')
    assert_refused(["save", "--file", disk / "old"], 1, "No space left")
    assert [file.read_text() for file in disk.iterdir()] == ['ports = "1"\n']
    sh(f"umount {disk}")


def test_refusals(_):
    start_with_nothing()
    assert_refused(["restore"], 1, "`smcctl save` writes it")
    assert_refused(["save"], 1, "ermission denied", **NOBODY)
    os.mkfifo("/run/fifo")
    for command in ("save", "restore"):
        assert_refused([command, "--file", "/run/fifo"], 1, "not a regular file")
    pnet_table.add("NET1", "a\x1bb")
    assert_refused(["save"], 1, "cannot save")
    pnet_table.flush()
    assert not FILE.exists()
    FILE.write_text(VERSION_1)
    assert_refused(["restore"], 1, "needs root", **NOBODY)
    assert live() == NOTHING


def test_failure_half_way_is_undone(_):
    """A user namespace's root may set its sysctls, but not the PNET table."""
    own = Path("/run/own.toml")
    own.write_text(VERSION_1.replace('"MY-NETWORK",', ""))
    start_with_nothing()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    Path("/proc/self/setgroups").write_text("deny")
    for ids in ("uid_map", "gid_map"):
        Path("/proc/self", ids).write_text("0 0 1")
    smcctl("exclude", "add", "22")
    assert_refused(["restore", "--file", own], 1, "cannot add NET1")
    assert live() == NOTHING | {"exclude_ports": "22"}


def test_another_namespace_needs_a_file_of_its_own(_):
    restore(VERSION_1)
    with sysctls.new_namespace():
        smcctl("enable", "80")
        for command in ("save", "restore"):
            assert_refused([command], 1, "--file")
        smcctl("save", "--file", "blue.toml", cwd="/run")
    with sysctls.new_namespace():
        assert listing("restore", "--file", "/run/blue.toml")["eids"] is None
        assert live() == NOTHING | {"ports": "80", "eids": ["MY-NETWORK"]}
    assert FILE.read_text() == VERSION_1 and live() == IN_VERSION_1


@variants({"under_their_names": ("late0", "rxe_late"), "and_are_renamed": ("early0", "rxe_early")})
def test_interface_and_device_appear_later(net, interface, device):
    """Only the PNET ID ties the interface to the device, which is on another."""
    smcctl("unload")
    sh(f"insmod {os.environ['SMC_RS_KO']} local_device=0")
    restore(VERSION_1)
    ip(f"link add {interface} type dummy")
    sh(f"rdma link add {device} type rxe netdev lo")
    try:
        sh(f"rdma dev set {device} name rxe_late", f"ip link set {interface} name late0")
        ip("link set late0 up", "address add 203.0.113.1/24 dev late0")
        assert [one["pnet_id"] for one in listing("devices") if one["port"]] == ["NET1"]
        with net.new() as listener:
            listener.bind(("203.0.113.1", 0))
            listener.listen()
            client, server = connected(net, listener)
            with client, server:
                assert info(client).mode == Mode.R
    finally:
        sh("rdma link delete rxe_late", "ip link delete late0")


@contextmanager
def writable_etc():
    sh("mkdir /run/saved /run/saved/upper /run/saved/work")
    layers = "lowerdir=/etc,upperdir=/run/saved/upper,workdir=/run/saved/work"
    sh(f"mount -t overlay -o {layers} overlay /etc")
    try:
        yield
    finally:
        smcctl("unload")
        module.load()
        sh("umount /etc", "rm -r /run/saved")


if __name__ == "__main__":
    main(globals(), needs=needs(kernel=STOCK, module="rs", transport="d"), setup=writable_etc)
