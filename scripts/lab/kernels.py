"""The kernels that guests boot: Debian's own, and those that the lab builds."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lab.common import SOURCES, LabError


@dataclass(frozen=True)
class Architecture:
    # Debian's and Go's name for it.
    name: str
    # The name that `uname`, QEMU and the compilers have for it.
    machine: str
    # Its guests' file system.
    root: Path


AMD64 = Architecture("amd64", "x86_64", Path("/"))
ARM64 = Architecture("arm64", "aarch64", Path("/arm64"))
MODULES_DIRECTORY = Path("/usr/lib/modules")
STOCK_LIST = SOURCES / "stock-kernels.txt"
# By name: the series, and which SMC module it can run.
STOCK = {
    name: (series, module)
    for name, series, module in re.findall(r"^(\w\S*) +(\S+) +(\w+)$", STOCK_LIST.read_text(), re.M)
}
# Debian's arm64 flavours of `stock`, which `install-arm64` installs.
ARM64_FLAVOURS = {f"stock-{flavour}": flavour for flavour in ("arm64", "arm64-16k")}
STOCK |= dict.fromkeys(ARM64_FLAVOURS, STOCK["stock"])
BUILT = ("fast", "debug")
NAMES = (*STOCK, *BUILT)


@dataclass(frozen=True)
class Kernel:
    # Names this very build, for what is built against it.
    key: str
    image: Path
    headers: Path
    # Of a stock kernel. One that the lab has built needs no module to boot.
    release: str | None


def runs(name: str, module: str) -> bool:
    """Whether the kernel can run one of `scripts/vm`'s modules. Finding out builds nothing."""
    return name in BUILT or module in ("none", {"rust": "rs", "c": "c"}[STOCK[name][1]])


def architecture(name: str) -> Architecture:
    return ARM64 if name in ARM64_FLAVOURS else AMD64


@cache
def get(name: str) -> Kernel:
    if name in STOCK:
        image = newest_image(name)
        release = image.parent.name
        return Kernel(release, image, MODULES_DIRECTORY / release / "build", release)
    tree = from_script(name)
    return Kernel(tree.name, tree / "arch/x86/boot/bzImage", tree, None)


def newest_image(name: str) -> Path:
    series, flavour = STOCK[name][0], ARM64_FLAVOURS.get(name, AMD64.name)
    directory = architecture(name).root / MODULES_DIRECTORY.relative_to("/")
    if not directory.is_dir():
        raise LabError(f"the kernel {name} needs `scripts/lab/enter --arm64`")
    images = list(directory.glob(f"{series}.*-{flavour}/vmlinuz"))
    if not images:
        raise LabError(
            f"Debian no longer offers Linux {series} for {flavour}. Put a series that `apt-cache"
            f" pkgnames linux-headers-` lists in its place, in {STOCK_LIST} and docs/installing.md"
        )
    return max(images, key=lambda image: [int(n) for n in re.findall(r"\d+", image.parent.name)])


@cache
def from_script(what: str) -> Path:
    """A directory that the `kernel` script makes."""
    done = subprocess.run(
        [SOURCES / "kernel", what], check=False, stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise LabError(f"there is no {what} kernel")
    return Path(done.stdout.strip())
