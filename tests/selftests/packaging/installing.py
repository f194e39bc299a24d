#!/usr/bin/env python3
"""The package, and `make install`, put Redis on SMC with no insmod, and leave nothing behind.

The checks about the C module need a kernel that has it.
"""

import errno
import gzip
import json
import lzma
import shutil
import stat
import subprocess
from contextlib import contextmanager
from pathlib import Path

from lib.cases import needs
from lib.harness import CASE_SECONDS, main
from lib.package_host import (
    CHANGES,
    DKMS_TREE,
    IS_STOCK,
    PACKAGE,
    attempt,
    deb,
    give_dkms_its_build,
    package_version,
    prepare_for_packages,
    run,
)
from lib.package_host import smc_modules as loaded
from lib.redis_echo import assert_redis_echoes_past_tcp
from lib.sockets import errno_of
from lib.utils import State, eventually, listed_sockets

PORT = 6379


def changed_files():
    paths = [path for top in ("etc", "usr") for path in (CHANGES / top).rglob("*")]
    found = (path for path in paths if not stat.S_ISDIR(path.lstat().st_mode))
    return {path: path.is_file() and path.read_bytes() for path in found}


def assert_a_socket_loads(net, module):
    assert loaded() == set()
    net.new().close()
    assert loaded() == {module}
    eventually(lambda: subprocess.call(["rmmod", module]), 0)


@contextmanager
def leaving_no_trace(net):
    before = changed_files()
    give_dkms_its_build()
    yield
    after = changed_files()
    strays = {path for path in before | after if before.get(path) != after.get(path)}
    assert not strays, strays
    assert not DKMS_TREE.exists()
    assert_is_as_without_the_package(net)


def assert_is_as_without_the_package(net):
    if IS_STOCK:
        assert errno_of(net.new) == errno.EAFNOSUPPORT
    else:
        assert_a_socket_loads(net, "smc")


def assert_is_stripped():
    file = Path(run("modinfo", "-n", "smc_rs").strip())
    module = lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
    assert b".modinfo\0" in module and b".debug_info\0" not in module


def assert_redis_runs_on_smc(net):
    assert loaded() == set()
    settings = ["--bind", net.host, "--port", str(PORT), "--protected-mode", "no", "--save", ""]
    server = subprocess.Popen(
        ["smcctl", "run", "redis-server", *settings], stdout=subprocess.DEVNULL
    )
    eventually(lambda: listed_sockets().get((PORT, 0)), State.LISTEN, timeout=CASE_SECONDS)
    assert loaded() == {"smc_rs"}
    with net.new() as client:
        client.connect((net.host, PORT))
        assert_redis_echoes_past_tcp(client)
        entries = json.loads(run("smcctl", "ss", "--json", "--transport", "smc-d"))
        assert {"pid": server.pid, "command": "redis-server"} in (
            e["processes"][0] for e in entries
        )
    server.terminate()
    assert server.wait() == 0


def assert_a_load_restores_saved_settings(prefix):
    saved = Path("/etc/smc-rs.toml")
    saved.write_text("exclude_ports = 22\n")
    run("modprobe", "smc_rs")
    assert Path("/proc/sys/net/smc/exclude_ports").read_text() == "22\n"
    run("rmmod", "smc_rs")
    saved.unlink()
    unit = Path(prefix, "lib/systemd/system/sysinit.target.wants/smc-rs.service")
    assert f'ExecStart="{prefix}/lib/smc-rs/smcctl" restore' in unit.read_text()


def assert_is_installed(net, prefix):
    assert shutil.which("smcctl") == f"{prefix}/bin/smcctl"
    assert run("smcctl", "--version") == f"smcctl {package_version()}\n"
    assert "SMC_RS_INFO" in Path(prefix, "include/linux/smc_rs.h").read_text()
    assert b".TH SMCCTL" in gzip.decompress(Path(prefix, "share/man/man8/smcctl.8.gz").read_bytes())
    assert "doctor" in Path(prefix, "share/bash-completion/completions/smcctl").read_text()
    if not IS_STOCK:
        # Every name by which the kernel would ask for the C module.
        aliases = run("modinfo", "--field=alias", "smc", "smc_diag").split()
        assert {run("modprobe", "--resolve-alias", alias) for alias in aliases} == {"smc_rs\n"}
    assert_is_stripped()
    assert_a_socket_loads(net, "smc_rs")
    assert_a_load_restores_saved_settings(prefix)
    assert_redis_runs_on_smc(net)


def test_before_it_smcctl_loads_nothing(net):
    done = attempt(PACKAGE / "clone/build/smcctl", "doctor")
    assert done.returncode == 1 and "smc_rs is not loaded, nor installed" in done.stdout, done
    assert_is_as_without_the_package(net)


def test_package(net):
    with leaving_no_trace(net):
        assert "no module" not in run("dpkg", "--install", deb())
        assert_is_installed(net, "/usr")
        run("dpkg", "--remove", "smc-rs")


def test_make_install(net):
    with leaving_no_trace(net):
        run("make", "-C", PACKAGE / "clone", "install")
        assert_is_installed(net, "/usr/local")
        run("make", "-C", PACKAGE / "clone", "uninstall")


if __name__ == "__main__":
    main(globals(), needs=needs(module="none"), setup=prepare_for_packages)
