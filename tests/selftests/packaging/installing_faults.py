#!/usr/bin/env python3
"""An installation that can't build says why, with a fix, and fails no kernel's installation.

No case gets as far as compiling.
"""

import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from lib.cases import STOCK, needs
from lib.harness import main
from lib.package_host import (
    MODULES,
    PACKAGE,
    RELEASE,
    attempt,
    deb,
    package_version,
    prepare_for_packages,
    run,
)

SERIES = ".".join(RELEASE.split(".")[:2])
RUST_FILES = Path("/var/cache/smc_rs", RELEASE)
RETRY = f"sudo dkms autoinstall -k {RELEASE}"
OFFERS_ALL, OFFERS_NOTHING = 'echo "Package: $2"', "exit 100"


def our_source():
    return Path(f"/usr/src/smc_rs-{package_version()}")


@contextmanager
def replaced(path, script=None):
    """Replaces a file with a shell script, or with nothing, until the block ends."""
    path, kept = Path(path), Path(f"{path}.kept")
    was_there = os.path.lexists(path)
    if was_there:
        path.rename(kept)
    if script:
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        if was_there:
            kept.rename(path)


@contextmanager
def without_source(offers):
    """Mocks a host without the kernel's source. Real apt has no mirror here, and is slow."""
    with (
        # Renaming the tarball itself would copy it into the overlay.
        replaced("/usr/bin/dpkg-query", "echo 0.1-1"),
        replaced("/usr/bin/apt-get", OFFERS_NOTHING),
        replaced("/usr/bin/apt-cache", offers),
    ):
        yield


def ours(output):
    return re.findall(r"^smc_rs: (.*)$", output, re.MULTILINE)


def install_kernel_headers():
    """Runs the hook that a package of kernel headers runs, which must succeed."""
    return ours(run("linux-run-hooks", "headers", "postinst", RELEASE, "--", "configure"))


def doctor_on_the_module():
    (finding,) = json.loads(attempt("smcctl", "doctor", "--json").stdout)[-1:]
    assert (finding["check"], finding["verdict"]) == ("module", "problem"), finding
    return finding


def assert_explained(said, words, fix):
    heading, cause, remedy = said
    assert heading == f"there is no module for Linux {RELEASE}", said
    assert words in cause and remedy.startswith("fix: ") and fix in remedy, said
    finding = doctor_on_the_module()
    assert finding["text"].endswith(cause) and f"fix: {finding['fix']}" == remedy, finding


def test_installing_without_pahole(_):
    with replaced("/usr/bin/pahole"):
        building, *said, verdict = ours(run("dpkg", "--install", deb()))
        assert RELEASE in building and "SMC does not work yet" in verdict
        assert_explained(said, "needs pahole", f"sudo apt install pahole && {RETRY}")


def test_once_that_is_mended_only_the_build_is_left(_):
    assert doctor_on_the_module()["fix"] == RETRY


def test_another_rustc(_):
    with (
        replaced("/usr/bin/rustc", "echo rustc 1.99.1"),
        replaced("/usr/bin/apt-cache", OFFERS_ALL),
    ):
        wanted = re.search(r'RUSTC_VERSION_TEXT="rustc (\S+)', (MODULES / "config").read_text())[1]
        fix = f"sudo apt install 'rustc={wanted}*' 'rust-src={wanted}*'"
        assert_explained(install_kernel_headers(), "has rustc 1.99.1", fix)


def test_source_of_another_point_release(_):
    with without_source(OFFERS_ALL):
        version = re.search(r"Debian (\S+)", os.uname().version)[1]
        fix = f"sudo apt install --reinstall linux-source-{SERIES}={version} && {RETRY}"
        assert_explained(install_kernel_headers(), f"{version} is not installed", fix)


def test_source_that_debian_has_dropped(_):
    with without_source(OFFERS_NOTHING):
        assert_explained(install_kernel_headers(), "apt does not offer", "-t trixie-backports")


def test_no_headers(_):
    with replaced(MODULES / "build"), replaced("/usr/bin/apt-cache", OFFERS_ALL):
        assert_explained(install_kernel_headers(), "headers", f"linux-headers-{RELEASE}")


def test_kernel_that_is_too_old(_):
    (old,) = MODULES.parent.glob("6.12.*")
    said = ours(run("/usr/share/kernel/postinst.d/smc-rs", old.name))
    assert "older than 7.2" in said[1] and "-t trixie-backports" in said[2], said


def test_kernel_that_it_does_not_compile_for(_):
    shutil.rmtree(RUST_FILES, ignore_errors=True)
    RUST_FILES.symlink_to(PACKAGE / "rust-files" / RELEASE)
    with replaced(our_source() / "Kbuild", "$(error this kernel is too new)"):
        said = install_kernel_headers()
        assert_explained(said, "does not compile", "a later smc_rs")
    assert "this kernel is too new" in Path(said[1].rpartition(" ")[2]).read_text()


def test_removal_takes_the_logs_and_rust_files(_):
    run("dpkg", "--remove", "smc-rs")
    assert not RUST_FILES.parent.exists() and not our_source().exists()
    assert install_kernel_headers() == []


if __name__ == "__main__":
    main(globals(), needs=needs(kernel=STOCK, module="none"), setup=prepare_for_packages)
