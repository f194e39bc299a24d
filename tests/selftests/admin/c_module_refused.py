#!/usr/bin/env python3
"""A load of the C module beside smc_rs fails, and changes nothing."""

import os
import socket
import subprocess

from lib import sysctls
from lib.cases import BUILT, needs
from lib.harness import main
from lib.kernel_log import KernelLog
from lib.smcctl import doctor
from lib.testbed import Namespace, connected, listening, sh
from lib.utils import eventually


def settings():
    return {file.name: file.read_text() for file in sysctls.DIRECTORY.iterdir()}


def assert_c_is_refused():
    log = KernelLog()
    done = subprocess.run(["insmod", os.environ["SMC_C_KO"]], capture_output=True, text=True)
    assert done.returncode and "busy" in done.stderr, done
    log.expect("`rmmod smc_rs` makes way")


def test_every_namespace_keeps_its_sysctls(net):
    for namespaces in ([], [Namespace(net, "5000"), Namespace(net, "80")]):
        here, there = settings(), []
        for namespace in namespaces:
            with namespace:
                there.append(settings())
        for _ in range(3):
            assert_c_is_refused()
        assert settings() == here and "rmem" in here
        for namespace, before in zip(namespaces, there, strict=True):
            with namespace:
                assert settings() == before
    with Namespace(net, "5000"):
        assert settings() == there[0]
        connected(net, socket.socket(), listening())


def test_doctor_still_finds_smc_rs(net):
    assert_c_is_refused()
    assert [one["text"] for one in doctor() if one["check"] == "module"] == ["smc_rs is loaded"]
    net.pair()


def test_c_module_loads_once_smc_rs_has_gone(net):
    assert_c_is_refused()
    eventually(lambda: subprocess.call(["rmmod", "smc_rs"]), 0)
    assert not sysctls.DIRECTORY.exists()
    sh("smc-load c", "rmmod smc", "smc-load")
    net.pair()


if __name__ == "__main__":
    main(globals(), needs=needs(kernel=BUILT))
