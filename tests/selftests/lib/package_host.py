"""Turns the guest into a host that packages can be installed on.

scripts/lab/package.py has made the package in a fresh clone, in $SMC_PACKAGE. DKMS has compiled the
module there, since that would take an emulated guest a quarter of an hour.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

PACKAGE = Path(os.environ["SMC_PACKAGE"])
RELEASE = os.uname().release
MODULES = Path("/usr/lib/modules", RELEASE)
IS_STOCK = os.environ["SMC_KERNEL"].startswith("stock")
CHANGES = Path("/run/changes")
DKMS_TREE = Path("/var/lib/dkms/smc_rs")


def deb():
    (file,) = PACKAGE.glob("clone/build/*.deb")
    return file


def dkms_build():
    (directory,) = PACKAGE.glob(f"dkms/smc_rs/*/{RELEASE}")
    return directory


def package_version():
    return dkms_build().parent.name


def attempt(*command, **options):
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done
    return done.stdout


def make_writable(top):
    upper, work = CHANGES / top, Path("/run/work", top)
    if not upper.exists():
        upper.mkdir(parents=True)
        work.mkdir(parents=True)
        layers = f"lowerdir=/{top},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", layers, "overlay", f"/{top}")


def keep_only(modules):
    """Hides all other modules, as DKMS runs depmod, which would unpack Debian's 4,000."""
    files = re.findall(r"^insmod (\S+)", run("modprobe", "--show-depends", "-a", *modules), re.M)
    Path("/run/modules").mkdir()
    for file in files:
        shutil.copy(file, "/run/modules")
    run("mount", "--bind", "/run/modules", MODULES / "kernel")


def install_built_kernel():
    kernel = (PACKAGE / "kernel").resolve()
    (MODULES / "kernel").mkdir(parents=True)
    (MODULES / "build").symlink_to(kernel)
    for name in ("modules.order", "modules.builtin", "modules.builtin.modinfo"):
        shutil.copy(kernel / name, MODULES)
    for name in ("smc.ko", "smc_diag.ko"):
        shutil.copy(kernel / "net/smc" / name, MODULES / "kernel")
    Path("/proc/sys/kernel/modprobe").write_text("/sbin/modprobe")


def prepare_for_packages(*modules):
    """Makes system directories writable, and hides other kernels' headers and lab programs."""
    make_writable("usr")
    make_writable("etc")
    for headers in MODULES.parent.glob("*/build"):
        if headers.parent != MODULES:
            headers.unlink()
    if IS_STOCK:
        keep_only(["ib_core", *modules])
    else:
        install_built_kernel()
    run("depmod")
    Path("/run/modprobe.d/lab.conf").unlink()
    os.environ["PATH"] = "/usr/local/bin:/usr/sbin:/usr/bin"


def give_dkms_its_build():
    shutil.copytree(dkms_build(), DKMS_TREE / package_version() / RELEASE)


def smc_modules():
    """Returns the names of the SMC modules that are loaded."""
    loaded = {line.split()[0] for line in Path("/proc/modules").read_text().splitlines()}
    return loaded & {"smc", "smc_diag", "smc_rs"}
