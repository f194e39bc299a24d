"""Builds of smc_rs beside the usual one, which tests ask for."""

import re
import shutil
from pathlib import Path

from lab import build, kernels
from lab.build import Product, quietly
from lab.common import CACHE, CHECKOUT, SOURCES, LabError, say

RELEASE = (SOURCES / "release.txt").read_text().strip()


def released(kernel: str) -> Product:
    """The module of the last release, from the checkout's history."""

    def recipe(output: Path) -> None:
        say(f"building the released module, {RELEASE[:7]} (about 1 min)")
        source, archive = output / "source", output / "source.tar"
        try:
            quietly("git", "-C", CHECKOUT, "archive", f"--output={archive}", RELEASE)
        except LabError as error:
            raise LabError(f"{error}\nIn a shallow clone, run `git fetch --unshallow`.") from None
        shutil.unpack_archive(archive, source, filter="data")
        build.kbuild(kernels.get(kernel).headers, source, output, "modules")

    return Product(CACHE / "released" / RELEASE / kernels.get(kernel).key, [], recipe, "smc_rs.ko")


def without_infiniband(kernel: str) -> Product:
    """Built against the kernel's headers, less InfiniBand's options and symbols."""

    def recipe(output: Path) -> None:
        say("building smc_rs as for a kernel without InfiniBand (about 1 min)")
        original, tree = build.with_rust_files(kernels.get(kernel).headers), output / "headers"
        shutil.rmtree(tree, ignore_errors=True)
        quietly("cp", "-RLs", original, tree)
        for name in ("Module.symvers", "include/generated/autoconf.h", "include/config/auto.conf"):
            text = re.sub(r"(?im)^.*infiniband.*\n", "", (tree / name).read_text())
            (tree / name).unlink()
            (tree / name).write_text(text)
        (tree / "Makefile").unlink()
        (tree / "Makefile").write_text(
            (original / "Makefile").read_text().replace(str(original), str(tree))
        )
        build.without_warnings(tree, CHECKOUT, output, "modules")

    directory = build.OUTPUT / kernels.get(kernel).key / "without-infiniband"
    return Product(directory, build.module_sources(), recipe, "smc_rs.ko")


def by_clang_for_oldest_series() -> Product:
    """Only compiled. Debian builds that series with GCC, and the lab only prepares its headers."""
    headers = kernels.from_script("headers-7.2")

    def recipe(output: Path) -> None:
        build.without_warnings(headers, CHECKOUT, output, "smc_rs.o")

    return Product(build.OUTPUT / headers.name, build.module_sources(), recipe, "smc_rs.o")
