"""Builds the module and the guests' test programs out of tree, in the cache."""

import argparse
import lzma
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import kernels
from lab.common import CACHE, CHECKOUT, SOURCES, LabError, digest, locked, run_program, say
from lab.kernels import AMD64, Architecture

COLLECTION = "smc_rs"
OUTPUT = CACHE / "checkouts" / digest(str(CHECKOUT))
TESTS = CHECKOUT / "tests"
HEADERS = CHECKOUT / "include"
KBUILD = CHECKOUT / "scripts/kbuild"
RUST_FILES = CACHE / "rust-files"
JOBS = f"-j{os.process_cpu_count()}"


@dataclass(frozen=True)
class Product:
    """Something built in a directory of its own, again only when its sources change."""

    directory: Path
    sources: list[Path]
    recipe: Callable[[Path], None]
    results: str

    def update(self, copy_to: Path | None = None) -> None:
        """A guest gets a copy, because another run may rebuild the original under it."""
        stamp = self.directory / ".sources"
        with locked(self.directory / ".lock"):
            state = fingerprint([Path(__file__), *self.sources])
            if not stamp.exists() or stamp.read_text() != state:
                stamp.unlink(missing_ok=True)
                self.recipe(self.directory)
                stamp.write_text(state)
            if copy_to:
                copy_to.mkdir(parents=True, exist_ok=True)
                for result in self.directory.glob(self.results):
                    copy = shutil.copytree if result.is_dir() else shutil.copy
                    copy(result, copy_to / result.name)


def fingerprint(sources: list[Path]) -> str:
    """Even a make with nothing to do takes kbuild seconds; this takes milliseconds."""

    def files(path: Path) -> Iterator[Path]:
        return filter(Path.is_file, [path, *path.rglob("*")])

    found = sorted(file for source in sources for file in files(source))
    return digest(repr([(file, file.stat().st_ctime_ns, file.stat().st_size) for file in found]))


def make(directory: Path, *arguments: str, with_cargo: bool = False) -> str:
    wrapper = [SOURCES / "with-crates"] if with_cargo else []
    options = ["--silent", "--no-print-directory", JOBS]
    return quietly(*wrapper, "make", *options, "-C", directory, *arguments)


def quietly(*command: str | Path) -> str:
    """Runs a build step, and returns its output."""
    done = subprocess.run(
        command,
        check=False,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        raise LabError(f"the build failed:\n{done.stdout.rstrip()}")
    return done.stdout


def with_rust_files(headers: Path) -> Path:
    """As an installation does it. Its messages show, since the first time takes minutes."""
    # That variable names the source of the kernels that the lab builds.
    command: list[str | Path] = ["env", "-u", "LINUX_TARBALL", KBUILD / "rust-files"]
    done = subprocess.run(
        [*command, headers, RUST_FILES], check=False, stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise LabError(f"no Rust module can be built against {headers}")
    return Path(done.stdout.strip())


def kbuild(headers: Path, source: Path, output: Path, *arguments: str) -> str:
    with_rust_files(headers)
    options = ["--silent", JOBS, f"M={source}", f"MO={output}"]
    return quietly(KBUILD / "make", headers, RUST_FILES, *options, *arguments)


def without_warnings(headers: Path, source: Path, output: Path, *arguments: str) -> None:
    """`W=e` doesn't reach objtool or modpost, so any output counts."""
    if warnings := kbuild(headers, source, output, "W=e", *arguments):
        # Otherwise the next build would have nothing to do, and nothing to say.
        for product in output.glob("*.o"):
            product.unlink()
        raise LabError(f"the build gave warnings:\n{warnings.rstrip()}")


def module_sources() -> list[Path]:
    elsewhere = {".ci", ".git", "build", "docs", "packaging", "scripts", "tests", "tools"}
    found = [path for path in CHECKOUT.iterdir() if path.name not in elsewhere]
    return [KBUILD, *(path for path in found if path.suffix not in (".ko", ".md"))]


def module(name: str, *, clippy: bool = False) -> Product:
    kernel = kernels.get(name)

    def recipe(output: Path) -> None:
        without_warnings(kernel.headers, CHECKOUT, output, f"CLIPPY={int(clippy)}", "modules")

    directory = OUTPUT / kernel.key / ("clippy" if clippy else "module")
    return Product(directory, module_sources(), recipe, "smc_rs.ko")


def test_modules(name: str) -> Product:
    """A stock kernel has no DIBS, and so gets only fake_adapter."""
    kernel, source = kernels.get(name), TESTS / "modules"

    def recipe(output: Path) -> None:
        without_warnings(kernel.headers, source, output, "modules")

    return Product(OUTPUT / kernel.key / "test-modules", [source], recipe, "*.ko")


def cross_variables(architecture: Architecture) -> list[str]:
    """What has make, Go and Cargo build programs for the architecture's guests."""
    if architecture == AMD64:
        return []
    compiler = f"{architecture.machine}-linux-gnu-gcc"
    target = f"{architecture.machine}-unknown-linux-gnu"
    return [
        f"CC={compiler}",
        f"GOARCH={architecture.name}",
        f"CARGO_BUILD_TARGET={target}",
        f"CARGO_TARGET_{target.upper().replace('-', '_')}_LINKER={compiler}",
    ]


def initramfs(release: str, root: Path) -> Product:
    """What a stock kernel needs to mount its root."""
    init = SOURCES / "guest/initramfs-init"

    def recipe(output: Path) -> None:
        tree = output / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        for name in ("dev", "modules", "root"):
            (tree / name).mkdir(parents=True)
        shutil.copy(root / "usr/bin/busybox", tree)
        shutil.copy(init, tree / "init")
        modprobe = ["modprobe", "-d", str(root), "-S", release]
        needs = quietly(*modprobe, "--show-depends", "-a", "9pnet_virtio", "9p")
        for n, file in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", needs, re.MULTILINE))):
            (tree / f"modules/{n:02}.ko").write_bytes(lzma.decompress(Path(file).read_bytes()))
        pack = (
            'cd "$0" && find . | cpio --quiet -o -H newc -R 0:0 >../part && mv ../{part,initramfs}'
        )
        quietly("bash", "-c", pack, tree)

    return Product(OUTPUT / release / "initramfs", [init], recipe, "initramfs")


def programs(architecture: Architecture) -> Product:
    def recipe(output: Path) -> None:
        make(TESTS / "programs", f"OUTPUT={output}", *cross_variables(architecture))

    sources = [TESTS / "programs", TESTS / "bench", HEADERS]
    return Product(OUTPUT / f"programs-{architecture.name}", sources, recipe, "[!.]*")


def go_tests() -> Product:
    """The tests of Go's own `net` and `net/http`, as programs, and a link to their `src`."""
    go = ["env", "CGO_ENABLED=0", "GOTOOLCHAIN=local", "go"]

    def recipe(output: Path) -> None:
        say("building Go's tests (about 1 min)")
        quietly(*go, "test", "-c", "-vet=off", "-o", output, "net", "net/http")
        (output / "src").unlink(missing_ok=True)
        (output / "src").symlink_to(Path(quietly(*go, "env", "GOROOT").strip(), "src"))

    return Product(CACHE / "go-tests" / digest(quietly(*go, "version")), [], recipe, "*.test")


def smcctl(architecture: Architecture) -> Product:
    """Keyed by its sources' content, so that checkouts share it."""
    tool = CHECKOUT / "tools/smcctl"
    sources = [*sorted(tool.glob("Cargo.*")), *sorted(tool.glob("src/**/*.rs"))]
    shared = ["adopt/namespace/syntax.rs", "clc/reason.rs", ".config.fragment"]
    sources += [CHECKOUT / name for name in shared]

    def recipe(output: Path) -> None:
        if not (output / "smcctl").exists():
            say(f"building smcctl for {architecture.name} (about 1 min the first time)")
            places = f"BUILD={output / 'part'}", f"CARGO_TARGET_DIR={OUTPUT / 'smcctl'}"
            make(CHECKOUT, "smcctl", *places, *cross_variables(architecture), with_cargo=True)
            (output / "part/smcctl").rename(output / "smcctl")

    key = digest(repr([source.read_text() for source in sources]))
    return Product(CACHE / "smcctl" / f"{key}-{architecture.name}", [], recipe, "smcctl")


def selftests() -> Product:
    """The tree that the kernel's own `make install` would give, with our one collection."""
    source = TESTS / "selftests"

    def recipe(output: Path) -> None:
        framework = kernels.from_script("source") / "tools/testing/selftests"
        tree = output / "selftests"
        shutil.rmtree(tree, ignore_errors=True)
        shutil.copytree(framework / "kselftest", tree / "kselftest")
        shutil.copy(framework / "run_kselftest.sh", tree)
        variables = [f"KSELFTEST={framework}", f"OUTPUT={output}", f"COLLECTION={COLLECTION}"]
        make(source, *variables, f"INSTALL_PATH={tree / COLLECTION}", "install")
        (tree / "kselftest-list.txt").write_text(make(source, *variables, "emit_tests"))

    return Product(OUTPUT / "selftests", [source, HEADERS], recipe, "selftests")


def main() -> int:
    parser = argparse.ArgumentParser(description="Builds smc_rs.ko for a lab kernel.")
    choices = [name for name in kernels.NAMES if kernels.runs(name, "rs")]
    parser.add_argument("--kernel", choices=choices, default="stock")
    parser.add_argument("--clippy", action="store_true", help="lint it; warnings are errors")
    args = parser.parse_args()
    module(args.kernel, clippy=args.clippy).update()
    return 0


if __name__ == "__main__":
    run_program(main)
