"""Decides how a guest is set up, and writes the directory that it mounts at /run/lab."""

import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from lab import build, kernels, variants
from lab.common import CHECKOUT, SOURCES, LabError, say

IN_GUEST = Path("/run/lab")
USER_EID = "SMC-RS-LAB"
PNET_ID = "LAB"
MODULE_FILES = {
    "rs": IN_GUEST / "smc_rs.ko",
    "released": IN_GUEST / "released/smc_rs.ko",
    "c": IN_GUEST / "smc.ko",
}
MODULES = (*MODULE_FILES, "none")
# One address for each network card. A guest without a peer puts the client's first on lo.
ADDRESSES = {"client": ("192.0.2.1", "192.0.2.3"), "server": ("192.0.2.2", "192.0.2.4")}
# The last two can't carry SMC-R.
ADAPTERS = ("mlx5", "bnxt_re", "hns", "irdma", "erdma", "bounce", "mana", "hns_hip08")
ADAPTER_KERNELS = ("stock", *kernels.BUILT)
# With the adapter `bounce`, one mapping in so many fails.
FAILING_MAPPINGS = 50
# Emulated, the debug kernel runs socket tests several times slower than the fast one.
KERNEL_ENVIRONMENT = {"debug": {"CASE_SECONDS": "120"}}


@dataclass(frozen=True)
class Transport:
    """What makes connections inside one guest take a given path."""

    over_rdma: bool
    has_local_device: bool
    modules_needing_eid: tuple[str, ...]


TRANSPORTS = {
    "d": Transport(over_rdma=False, has_local_device=True, modules_needing_eid=("c",)),
    "dibs": Transport(over_rdma=False, has_local_device=False, modules_needing_eid=("c",)),
    "r": Transport(over_rdma=True, has_local_device=False, modules_needing_eid=MODULES),
}


def module_products(kernel: str, module: str, adapter: str | None) -> dict[str, build.Product]:
    """The modules that are built for a guest, by their place under IN_GUEST."""
    products = {".": build.module(kernel)} if kernels.runs(kernel, "rs") else {}
    if module == "released":
        products["released"] = variants.released(kernel)
    if kernel in kernels.BUILT or adapter:
        products["modules"] = build.test_modules(kernel)
    return products


@dataclass(frozen=True)
class Mount:
    path: Path
    writable: bool


@dataclass(frozen=True)
class Setup:
    """One guest. It has a role only if it has a peer."""

    kernel: str
    module: str
    transport: str
    role: str | None
    shares: list[Path]
    command: list[str]
    own_option: bool | None
    systemd: bool
    # What a test case can ask for with `needs(feature=...)`.
    features: list[str]
    adapter: str | None

    @property
    def kernel_arguments(self) -> list[str]:
        # The default pool of 64 MiB is too small for all of a test's rings and send buffers.
        arguments = ["swiotlb=262144,force"] if self.adapter == "bounce" else []
        if self.adapter and self.module == "c":
            # The C module maps one RMB for two links in a way that the DMA API's checks report.
            arguments.append("dma_debug=off")
        return arguments

    @property
    def addresses(self) -> tuple[str, ...]:
        return ADDRESSES[self.role or "client"]

    @property
    def mounts(self) -> dict[str, Mount]:
        """By 9p tag, parents first."""
        paths = sorted({CHECKOUT, *self.shares})
        return {f"dir{n}": Mount(path, path in self.shares) for n, path in enumerate(paths)}

    def write(self, directory: Path, marker: str) -> None:
        self.install_products(directory)
        environment = self.environment() | KERNEL_ENVIRONMENT.get(self.kernel, {})
        settings = [
            f"marker={marker} with_systemd={int(self.systemd)}",
            f"command=({shlex.join(self.command)})",
            *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
            *self.mount_commands(),
            f"cd {shlex.quote(str(Path.cwd()))}",
            *self.device_commands(),
        ]
        (directory / "setup").write_text("\n".join(settings) + "\n")
        loader = directory / "bin/smc-load"
        script = ["#!/bin/sh -e", f"case ${{1:-{self.module}}} in"]
        for module in filter(self.can_load, MODULES):
            script += [f"{module})", *replace(self, module=module).load_commands(), ";;"]
        script += ['*) echo "smc-load: this guest has no module $1" >&2; exit 2 ;;', "esac"]
        loader.write_text("\n".join(script) + "\n")
        loader.chmod(0o755)

    def can_load(self, module: str) -> bool:
        """The released module is built only for a guest that starts with it."""
        return module == self.module if module == "released" else kernels.runs(self.kernel, module)

    def install_products(self, directory: Path) -> None:
        for place, product in module_products(self.kernel, self.module, self.adapter).items():
            try:
                product.update(directory / place)
            except LabError:
                if place != "." or self.module == "rs":
                    raise
                say("smc_rs does not build, so $SMC_RS_KO is missing; `make module` says why")
        if self.kernel in kernels.BUILT:
            for name in ("smc.ko", "smc_diag.ko"):
                shutil.copy(kernels.get(self.kernel).headers / "net/smc" / name, directory)
        for program in (build.programs, build.smcctl):
            program(kernels.architecture(self.kernel)).update(directory / "bin")
        build.selftests().update(directory)

    def environment(self) -> dict[str, str]:
        selftests = IN_GUEST / "selftests"
        path = [IN_GUEST / "bin", SOURCES / "guest/bin", selftests / build.COLLECTION]
        variables = {
            "PATH": ":".join(map(str, ["/usr/sbin", "/usr/bin", *path])),
            "SMC_KERNEL": self.kernel,
            "SMC_MODULE": self.module,
            "SMC_TRANSPORT": self.transport,
            "SMC_ADAPTER": self.adapter or "",
            "SMC_FEATURES": " ".join(self.features),
            "SMC_HOST": self.addresses[0],
            "SMC_RS_KO": str(MODULE_FILES["rs"]),
            "SMC_C_KO": str(MODULE_FILES["c"]),
            "SMC_TEST_MODULES": str(IN_GUEST / "modules"),
            "SMC_SELFTESTS": str(selftests),
        }
        if self.role:
            (peer,) = (addresses for role, addresses in ADDRESSES.items() if role != self.role)
            variables |= {"SMC_ROLE": self.role, "SMC_PEER": peer[0]}
        return variables

    def mount_commands(self) -> list[str]:
        return [
            f"mount_9p {tag} {shlex.quote(str(mount.path))} {'rw' if mount.writable else 'ro'}"
            for tag, mount in self.mounts.items()
        ]

    def device_commands(self) -> list[str]:
        over_rdma = TRANSPORTS[self.transport].over_rdma
        commands = ["ip link set lo up"]
        if self.kernel in kernels.STOCK:
            # Nothing asks for these by name.
            drivers = ["virtio_net"] if self.role else []
            commands.append(" ".join(["modprobe -a ib_core nf_conntrack tun xfrm_user", *drivers]))
        elif over_rdma:
            commands.append('insmod "$SMC_TEST_MODULES/remove_dibs_loopback.ko"')
        commands += self.adapter_commands()
        if self.role:
            # The cards share a subnet, so each must answer only for its own address.
            commands.append("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
            for n, address in enumerate(self.addresses):
                commands += [
                    f"ip address add {address}/24 dev eth{n}",
                    f"ip link set eth{n} up",
                    f"rdma link add rxe{n} type rxe netdev eth{n}",
                ]
        else:
            commands.append(f"ip address add {self.addresses[0]}/24 dev lo")
            if over_rdma:
                commands.append("rdma link add rxe0 type rxe netdev lo")
        return commands

    def adapter_commands(self) -> list[str]:
        if not self.adapter:
            return []
        parameters = f"acts_as={self.adapter}"
        if self.adapter == "bounce":
            parameters += f" fail_one_in={FAILING_MAPPINGS}"
        if self.module == "c":
            # It clears a link by unmapping its buffers first, and stopping its queue pair then.
            parameters += " allows_early_unmap=1"
        return [
            f'insmod "$SMC_TEST_MODULES/fake_adapter.ko" {parameters}',
            # Link-local addresses carry the imitated RoCEv1, so they must work at once.
            "echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad >/dev/null",
        ]

    def load_commands(self) -> list[str]:
        if self.module == "none":
            return []
        commands = [f"insmod {MODULE_FILES[self.module]}"]
        if self.module == "c" and self.kernel in kernels.STOCK:
            commands = ["modprobe smc"]
        if self.module != "c" and not TRANSPORTS[self.transport].has_local_device:
            commands[0] += " local_device=0"
        if self.module == "rs" and self.own_option is not None:
            commands[0] += f" own_option={int(self.own_option)}"
        if self.role or self.module in TRANSPORTS[self.transport].modules_needing_eid:
            commands.append(f"smcctl ueid add {USER_EID}")
        if self.role:
            cards = range(len(self.addresses))
            commands += [f"smcctl pnet add {PNET_ID} -i eth{n} -d rxe{n}" for n in cards]
        return commands
