"""The guest runs of tests/runs.toml: how to start one, and how to read its output."""

import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lab import build, kernels, package, results, variants, vm
from lab.build import COLLECTION, TESTS, Product
from lab.common import vm_command
from lab.guest_setup import ADDRESSES
from lab.results import Tally

# What a run can ask to have built for its kernel. `$SMC_<NAME>` is then its directory.
EXTRAS: dict[str, Callable[[str], Product]] = {
    "go_tests": lambda _kernel: build.go_tests(),
    "package": package.from_clone,
    "without_infiniband": variants.without_infiniband,
}


@dataclass(frozen=True)
class Run:
    name: str
    options: list[str]
    tests: list[str]
    kmemleak: bool
    extras: list[str]
    slow: bool

    @property
    def kernel(self) -> str:
        return str(vm.parse(self.options).kernel)

    @property
    def guests(self) -> list[tuple[str, str]]:
        """Each one's kernel and module."""
        args = vm.parse(self.options)
        return [(args.kernel, args.module), *([(args.peer_kernel, args.peer)] if args.peer else [])]

    @property
    def built_kernels(self) -> set[str]:
        return {kernel for kernel, _ in self.guests if kernel in kernels.BUILT}

    @property
    def architectures(self) -> set[kernels.Architecture]:
        return {kernels.architecture(kernel) for kernel, _ in self.guests}

    @property
    def extra_products(self) -> dict[str, Product]:
        return {name: EXTRAS[name](self.kernel) for name in self.extras}

    @property
    def roles(self) -> list[str]:
        return list(ADDRESSES) if vm.parse(self.options).peer else ["guest"]

    @property
    def programs(self) -> list[str]:
        return [split(test)[1] for test in self.tests]

    def command(self) -> list[str]:
        """Labels each line with its guest and test. Exits with 0 unless the guest itself fails."""
        products = self.extra_products.items()
        lines = [f"export SMC_{name.upper()}={product.directory}" for name, product in products]
        for number, test in enumerate(self.tests):
            variables, program, arguments = split(test)
            # run_kselftest.sh takes a program's arguments from a variable named after it.
            variable = f"KSELFTEST_{re.sub(r'\W', '_', program).upper()}_ARGS"
            environment = shlex.join(["env", *variables, f"{variable}={' '.join(arguments)}"])
            lines.append(
                f'{environment} "$SMC_SELFTESTS/run_kselftest.sh" -t {COLLECTION}:{program} 2>&1'
                f' | sed -u "s/^/${{SMC_ROLE:-guest}} {number}| /"'
            )
        command = vm_command(self.options, ["bash", "-c", "\n".join(lines)])
        return ["env", "SMC_RS_KMEMLEAK=1", *command] if self.kmemleak else command

    def tally(self, output: str, exit_code: int) -> Tally:
        tally = Tally()
        for role in self.roles:
            for number, test in enumerate(self.tests):
                lines = re.findall(rf"^{role} {number}\| (.*)$", output, re.MULTILINE)
                context = f"{test} in the {role}" if len(self.roles) > 1 else test
                tally.add(results.of_kselftest("\n".join(lines)), context)
        if exit_code:
            tally.failures.append(output.rstrip().rpartition("\n")[2] or f"exit code {exit_code}")
        return tally


def split(test: str) -> tuple[list[str], str, list[str]]:
    """[NAME=VALUE]... PROGRAM [ARGUMENT]..."""
    words = test.split()
    program = next(n for n, word in enumerate(words) if "=" not in word)
    return words[:program], words[program], words[program + 1 :]


def load() -> list[Run]:
    return parse(tomllib.loads((TESTS / "runs.toml").read_text()))


def load_torture() -> tuple[list[Run], list[str]]:
    """Its own runs, and parts of the names of those that it borrows from `make test`."""
    runs = tomllib.loads((TESTS / "torture.toml").read_text())
    borrowed = runs.pop("borrowed")
    return parse(runs), borrowed


def parse(runs: dict[str, Any]) -> list[Run]:
    """A run with a list of kernels becomes one run for each."""
    return [
        Run(
            name if kernel in (None, "stock") else f"{name}-{kernel}",
            [*(["--kernel", kernel] if kernel else []), *run["vm"].split()],
            run["tests"],
            run.get("kmemleak", False),
            run.get("extras", []),
            run.get("slow", False),
        )
        for name, run in runs.items()
        for kernel in run.get("kernels", [None])
    ]
