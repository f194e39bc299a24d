"""QEMU's command line, and whether this machine's KVM can run a guest."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lab import build, kernels
from lab.common import CACHE, digest, locked, say, tied_to_us
from lab.kernels import AMD64, ARM64

KVM = ["-accel", "kvm", "-cpu", "host"]
KVM_PROBE_SECONDS = 10
# With the fast-string features, a copy is emulated and counted as one instruction for each byte.
EMULATED_CPU = "max,erms=off,fsrm=off,fsrs=off,fzrm=off,fsrc=off"
COUNTED = ["-accel", "tcg", "-icount", "shift=0,sleep=off"]
EMULATED = ["-accel", "tcg,thread=multi"]
# While one emulated CPU maps a PCI device, QEMU 10.0 can send another's write to the wrong device.
# If that write ends an interrupt, the CPU gets no more. So guest/init starts the other CPUs.
ONE_CPU_AT_FIRST = "maxcpus=1"
KERNEL_ARGUMENTS = "quiet oops=panic panic=-1 sysrq_always_enabled hostname=guest"
ROOT_FLAGS = "trans=virtio,version=9p2000.L,cache=loose,msize=512000"
# kmemleak slows a guest by half and can't start after boot, so it is there only on request.
KMEMLEAK = "on" if os.environ.get("SMC_RS_KMEMLEAK") == "1" else "off"
DEBUG_KERNEL_ARGUMENTS = [f"kmemleak={KMEMLEAK} hung_task_panic=1"]


@dataclass(frozen=True)
class Board:
    """What QEMU emulates for an architecture."""

    options: list[str]
    cpu: str
    counted_cpu: str
    kernel_arguments: str
    late_cpu_arguments: list[str]


BOARDS = {
    AMD64: Board(
        options=[],
        # Five-level paging and protection keys are slow to emulate.
        cpu=f"{EMULATED_CPU},la57=off,pku=off,pks=off",
        counted_cpu=EMULATED_CPU,
        # A busy host makes the guest's timers look broken.
        kernel_arguments="console=ttyS0 tsc=reliable no_timer_check",
        # A late CPU would spend seconds on timing its delay loop, so this states that for 2.5 GHz.
        late_cpu_arguments=["lpj=10000000"],
    ),
    ARM64: Board(
        options=["-machine", "virt,gic-version=3"],
        # It has 16 KiB pages, but no pointer authentication or SVE, which are slow to emulate.
        cpu="neoverse-n1",
        counted_cpu="neoverse-n1",
        # Page table isolation would empty the emulator's TLB at each system call.
        kernel_arguments="console=ttyAMA0 kpti=0",
        late_cpu_arguments=[],
    ),
}


@dataclass(frozen=True)
class Machine:
    kernel: str
    cpus: int
    icount: bool
    arguments: list[str]

    def command(self, init: Path) -> list[str]:
        board = BOARDS[kernels.architecture(self.kernel)]
        if self.icount:
            processor = [*COUNTED, "-cpu", board.counted_cpu, "-smp", "1"]
            return boot(self.kernel, init, processor, *self.arguments)
        accelerator = KVM if kvm_works(self.kernel) else [*EMULATED, "-cpu", board.cpu]
        processor = [*accelerator, "-smp", str(self.cpus)]
        arguments = [ONE_CPU_AT_FIRST, *board.late_cpu_arguments, *self.arguments]
        return boot(self.kernel, init, processor, *arguments)


def boot(name: str, init: Path, processor: list[str], *more_arguments: str) -> list[str]:
    kernel, architecture = kernels.get(name), kernels.architecture(name)
    board = BOARDS[architecture]
    arguments = [board.kernel_arguments, KERNEL_ARGUMENTS]
    arguments += DEBUG_KERNEL_ARGUMENTS if name == "debug" else []
    files = ["-kernel", str(kernel.image)]
    if kernel.release:
        initramfs = build.initramfs(kernel.release, architecture.root)
        initramfs.update()
        files += ["-initrd", str(initramfs.directory / "initramfs")]
        root = f"lab_rootflags={ROOT_FLAGS} lab_init={init}"
    else:
        root = f"root=/dev/root rootfstype=9p rootflags={ROOT_FLAGS} init={init}"
    return tied_to_us(
        [
            *(f"qemu-system-{architecture.machine}", *board.options),
            *("-nodefaults", "-no-user-config", "-no-reboot"),
            *("-display", "none", "-nic", "none", "-m", "4G", *processor, *files),
            *("-append", " ".join([*arguments, *more_arguments, root])),
            *directory("/dev/root", architecture.root, writable=False),
        ]
    )


def directory(tag: str, path: Path, *, writable: bool) -> list[str]:
    name = tag.replace("/", "")
    options = f"security_model=none,multidevs=remap,readonly={'off' if writable else 'on'}"
    return [
        *("-fsdev", f"local,id={name},path={str(path).replace(',', ',,')},{options}"),
        *("-device", f"virtio-9p-pci,fsdev={name},mount_tag={tag}"),
    ]


def channels(console: int, output: int, input_: int) -> list[str]:
    """The kernel's console and the command's two ports, each on an inherited socket."""
    return [
        *("-chardev", f"socket,id=console,fd={console},mux=on", "-serial", "chardev:console"),
        *("-device", "virtio-serial-pci,max_ports=3"),
        *("-chardev", f"socket,id=out,fd={output}", "-device", "virtserialport,chardev=out,nr=1"),
        *("-chardev", f"socket,id=in,fd={input_}", "-device", "virtserialport,chardev=in,nr=2"),
    ]


def network_card(index: int, cable: int, address: str) -> list[str]:
    """A card whose only link is an inherited datagram socket."""
    mac = f"52:54:00:00:00:{int(address.rpartition('.')[2]):02x}"
    return [
        *("-netdev", f"dgram,id=eth{index},local.type=fd,local.str={cable}"),
        *("-device", f"virtio-net-pci,netdev=eth{index},mac={mac},romfile="),
    ]


def kvm_works(kernel: str) -> bool:
    """/dev/kvm can open and still hang every guest, so try it once after each host boot."""
    if kernels.architecture(kernel) != AMD64 or not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    verdict = CACHE / "kvm" / digest(Path("/proc/sys/kernel/random/boot_id").read_text())
    with locked(CACHE / "kvm/.lock"):
        if not verdict.exists():
            verdict.write_text("works" if boots_with_kvm(kernel) else "fails")
        return verdict.read_text() == "works"


def boots_with_kvm(kernel: str) -> bool:
    command = [*boot(kernel, Path("/usr/bin/true"), [*KVM, "-smp", "2"]), "-serial", "stdio"]
    try:
        done = subprocess.run(
            command, check=False, input=b"", capture_output=True, timeout=KVM_PROBE_SECONDS
        )
        # The kernel reports init's exit code as it panics.
        if b"exitcode=0x00000000" in done.stdout:
            return True
    except subprocess.TimeoutExpired:
        pass
    say("KVM does not boot a guest here, so guests are emulated")
    return False
