"""The kernels that guests boot: Debian's own, and those that the lab builds."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lab.common import SOURCES, LabError

MODULES_DIRECTORY = Path("/usr/lib/modules")
STOCK_LIST = SOURCES / "stock-kernels.txt"
# By name: the series, and which SMC module it can run.
STOCK = {
    name: (series, module)
    for name, series, module in re.findall(r"^(\w\S*) +(\S+) +(\w+)$", STOCK_LIST.read_text(), re.M)
}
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


@cache
def get(name: str) -> Kernel:
    if name in STOCK:
        release = newest_release(STOCK[name][0])
        directory = MODULES_DIRECTORY / release
        return Kernel(release, directory / "vmlinuz", directory / "build", release)
    tree = from_script(name)
    return Kernel(tree.name, tree / "arch/x86/boot/bzImage", tree, None)


def newest_release(series: str) -> str:
    releases = [image.parent.name for image in MODULES_DIRECTORY.glob(f"{series}.*/vmlinuz")]
    if not releases:
        raise LabError(
            f"Debian no longer offers Linux {series}. Put a series that `apt-cache pkgnames"
            f" linux-headers-` lists in its place, in {STOCK_LIST} and in docs/installing.md"
        )
    return max(releases, key=lambda release: [int(n) for n in re.findall(r"\d+", release)])


@cache
def from_script(what: str) -> Path:
    """A directory that the `kernel` script makes."""
    done = subprocess.run(
        [SOURCES / "kernel", what], check=False, stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise LabError(f"there is no {what} kernel")
    return Path(done.stdout.strip())
