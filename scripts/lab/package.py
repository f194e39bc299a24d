"""Makes the Debian package in a fresh clone, and has DKMS compile the source that is in it.

An emulated guest would take a quarter of an hour over that. So it gets the result, which its own
DKMS then finds and installs. The arm64 package is made in an arm64 guest, as a user there would
make it, but around a smcctl that was cross-compiled.
"""

import os
import shutil
from pathlib import Path

from lab import build, kernels
from lab.build import Product, quietly
from lab.common import CHECKOUT, guest_output, say
from lab.kernels import AMD64, Architecture


def clone_checkout(clone: Path) -> None:
    """Through a repository of its own, so that what isn't committed yet is tested too."""
    origin = clone.with_name("origin.git")
    git = ["git", f"--git-dir={origin}", f"--work-tree={CHECKOUT}", "-C", str(CHECKOUT)]
    quietly("git", "init", "--bare", origin)
    quietly(*git, "add", "--all")
    quietly(*git, "-c", "user.name=lab", "-c", "user.email=", "commit", "--message=The checkout")
    quietly("git", "clone", origin.as_uri(), clone)


def make_deb(clone: Path, kernel: str) -> Path:
    architecture = kernels.architecture(kernel)
    if architecture == AMD64:
        build.make(clone, "deb", with_cargo=True)
    else:
        build.smcctl(architecture).update(clone / "build")
        options = ["--kernel", kernel, "--module", "none", "--share", str(clone)]
        guest_output(options, ["make", "-C", str(clone), "deb"])
    (deb,) = clone.glob(f"build/*_{architecture.name}.deb")
    return deb


def compile_with_dkms(deb: Path, kernel: Path, architecture: Architecture, tree: Path) -> None:
    unpacked = tree.with_name("unpacked")
    quietly("dpkg-deb", "--extract", deb, unpacked)
    (source,) = (unpacked / "usr/src").iterdir()
    release = (kernel / "include/generated/utsrelease.h").read_text().split('"')[1]
    tree.mkdir()
    places = ["--dkmstree", tree, "--sourcetree", source.parent, "--kernelsourcedir", kernel]
    # DKMS runs `strip` by that name, and the host's knows no other architecture.
    tools = unpacked / "tools"
    tools.mkdir()
    (tools / "strip").symlink_to(f"/usr/bin/{architecture.machine}-linux-gnu-strip")
    # Rust's files are shared with the lab's own builds, since they take minutes.
    dkms = ["env", f"RUST_FILES={build.RUST_FILES}", f"PATH={tools}:{os.environ['PATH']}", "dkms"]
    target = ["-k", f"{release}/{architecture.machine}"]
    quietly(*dkms, "build", source.name.replace("-", "/"), *target, *map(str, places))


def from_clone(name: str) -> Product:
    """Has `clone`, with the package in its `build`; DKMS's tree, `dkms`; and links, `kernel` and
    `rust-files`."""
    kernel = kernels.get(name)

    def recipe(output: Path) -> None:
        say("making the package in a clone, and compiling its module with DKMS (about 1 min)")
        for old in ("origin.git", "clone", "unpacked", "dkms"):
            shutil.rmtree(output / old, ignore_errors=True)
        clone_checkout(output / "clone")
        deb = make_deb(output / "clone", name)
        compile_with_dkms(deb, kernel.headers, kernels.architecture(name), output / "dkms")
        for link, target in [("kernel", kernel.headers), ("rust-files", build.RUST_FILES)]:
            (output / link).unlink(missing_ok=True)
            (output / link).symlink_to(target)

    elsewhere = {".git", "build", "tests", "smc_rs.ko"}
    sources = [path for path in CHECKOUT.iterdir() if path.name not in elsewhere]
    return Product(build.OUTPUT / kernel.key / "package", sources, recipe, "*")
