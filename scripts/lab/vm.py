"""Runs COMMAND as root in a QEMU guest, or a shell if there is none.

COMMAND's output and exit code become this program's. A kernel fault or a time-out makes the exit
code non-zero and prints the kernel log.
"""

import argparse
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lab import kernel_log, kernels, terminal
from lab.common import positive, run_program, say
from lab.guest import Guest
from lab.guest_setup import ADAPTER_KERNELS, ADAPTERS, MODULES, TRANSPORTS, Setup
from lab.qemu import Machine

TIMED_OUT = 124
KERNEL_FAILED = 125
# The boot is quiet, which would hide what the other two keys show.
END_QUIET, SHOW_CPUS, SHOW_BLOCKED_TASKS = b"7", b"l", b"w"
SYSRQ_SECONDS = 2


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/vm",
        usage="%(prog)s [OPTION]... [-- COMMAND...]",
        description=__doc__,
        allow_abbrev=False,
    )
    option = parser.add_argument
    option("--module", choices=MODULES, default="rs", help="the SMC module to load (rs)")
    option("--kernel", choices=kernels.NAMES, help="(stock, or fast where another option needs it)")
    option("--transport", choices=TRANSPORTS, default="d", help="the path to $SMC_HOST (d)")
    option("--peer", choices=MODULES, help="also run COMMAND in a second guest with this module")
    option("--peer-kernel", choices=kernels.NAMES, help="the second guest's, if it differs")
    option("--adapter", choices=ADAPTERS, help="the adapter that soft-RoCE acts as")
    option("--peer-adapter", choices=ADAPTERS, help="the second guest's, if it differs")
    writer = partial(parser.add_mutually_exclusive_group().add_argument, dest="own_option")
    writer("--own-option", action="store_const", const=True, help="smc_rs writes TCP's SMC option")
    writer("--kernel-option", action="store_const", const=False, help="the kernel does, if it can")
    option("--append", action="append", default=[], metavar="WORD", help="for the kernel's boot")
    option("--systemd", action="store_true", help="systemd is the first process")
    option("--icount", action="store_true", help="one CPU, one instruction each nanosecond")
    option("--cpus", type=positive, default=2, metavar="N", help="for each guest (2)")
    option("--timeout", type=positive, default=1800, metavar="SECONDS", help="from boot (1800)")
    option("--share", type=Path, action="append", default=[], metavar="DIR", help="writable")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    args = parser.parse_args(arguments[:end], argparse.Namespace(command=arguments[end + 1 :]))
    choose_kernels(args)
    # The C module never syncs its message buffers, and so can't work behind bounce buffers.
    suits_peer = args.peer_kernel in ADAPTER_KERNELS and (args.adapter, args.peer) != (
        "bounce",
        "c",
    )
    if suits_peer and not args.peer_adapter:
        args.peer_adapter = args.adapter
    if problem := conflict(args) or adapter_conflict(args):
        parser.error(problem)
    return args


def choose_kernels(args: argparse.Namespace) -> None:
    if not args.kernel:
        modules = [args.module, *([args.peer] if args.peer and not args.peer_kernel else [])]
        suits = args.transport != "dibs" and all(kernels.runs("stock", it) for it in modules)
        args.kernel = "stock" if suits else "fast"
    if args.peer and not args.peer_kernel:
        args.peer_kernel = args.kernel if kernels.runs(args.kernel, args.peer) else "fast"


def conflict(args: argparse.Namespace) -> str | None:
    if args.peer_kernel and not args.peer:
        return "--peer-kernel needs --peer"
    for kernel, module in [(args.kernel, args.module), (args.peer_kernel, args.peer)]:
        if module and not kernels.runs(kernel, module):
            able = ", ".join(name for name in kernels.NAMES if kernels.runs(name, module))
            return f"the module {module} does not run on the kernel {kernel}, but on: {able}"
        if kernel in kernels.ARM64_FLAVOURS and args.systemd:
            return f"the root of the kernel {kernel} has no systemd"
        if kernel in kernels.STOCK and args.transport == "dibs":
            return f"the kernel {kernel} has no DIBS; {' and '.join(kernels.BUILT)} have"
    return None


def adapter_conflict(args: argparse.Namespace) -> str | None:
    if args.peer_adapter and not args.peer:
        return "--peer-adapter needs --peer"
    if args.adapter and not args.peer and args.transport != "r":
        return "--adapter needs --transport r or --peer"
    for kernel, adapter in [(args.kernel, args.adapter), (args.peer_kernel, args.peer_adapter)]:
        if adapter and kernel not in ADAPTER_KERNELS:
            return f"no adapter runs on the kernel {kernel}, but on: {', '.join(ADAPTER_KERNELS)}"
    return None


def features(args: argparse.Namespace) -> list[str]:
    """Both guests get the same features, so that their programs make the same plans."""
    adapters = {args.adapter, *([args.peer_adapter] if args.peer else [])}
    present = {
        "adapter": None not in adapters,
        "bounce": adapters == {"bounce"},
        "c_peer": args.peer and "c" in (args.module, args.peer),
        "icount": args.icount,
        "own_option": args.own_option is not False,
        "peer": args.peer,
        "selinux": "security=selinux" in args.append,
        "systemd": args.systemd,
    }
    return [name for name, is_present in present.items() if is_present]


def setups(args: argparse.Namespace) -> list[Setup]:
    """One for each guest, the client's first. Making them builds nothing."""

    def setup(kernel: str, module: str, role: str | None, command: list[str]) -> Setup:
        adapter = args.peer_adapter if role == "server" else args.adapter
        switches = args.own_option, args.systemd, features(args), adapter
        return Setup(kernel, module, args.transport, role, args.share, command, *switches)

    command = args.command or terminal.shell_command()
    if not args.peer:
        return [setup(args.kernel, args.module, None, command)]
    return [
        setup(args.kernel, args.module, "client", command),
        setup(args.peer_kernel, args.peer, "server", args.command or ["true"]),
    ]


def boot(args: argparse.Namespace, cleanup: ExitStack) -> list[Guest]:
    def machine(setup: Setup) -> Machine:
        return Machine(setup.kernel, args.cpus, args.icount, setup.kernel_arguments + args.append)

    guests = [Guest(setup, machine(setup), cleanup) for setup in setups(args)]
    if not args.peer:
        guests[0].start([])
        return guests
    client, server = guests
    client.whole_lines = server.whole_lines = bool(args.command)
    cables = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in client.setup.addresses]
    client.start([cable[0] for cable in cables])
    server.start([cable[1] for cable in cables])
    return guests


def relay(guests: list[Guest], deadline: float, done: Callable[[Guest], bool]) -> bool:
    """Reads from the guests until all are done, and says so; or until one stops or time is up."""
    readers = {port: take for guest in guests for port, take in guest.readers().items()}
    while not all(map(done, guests)):
        remaining = deadline - time.monotonic()
        if remaining <= 0 or any(guest.stopped for guest in guests):
            return False
        for port in select.select(list(readers), [], [], remaining)[0]:
            try:
                data = port.recv(1 << 16)
            except ConnectionResetError:
                data = b""
            readers[port](data)
    return True


def run(guests: list[Guest], args: argparse.Namespace, cleanup: ExitStack) -> bool:
    """Says whether every command ran to its end."""
    deadline = time.monotonic() + args.timeout
    if not relay(guests, deadline, lambda guest: guest.ready):
        return False
    for guest in guests:
        guest.release_command()
    if not args.command:
        terminal.pass_keys_through(cleanup)
    terminal.forward_input(guests[0].input)
    for peer in guests[1:]:
        peer.input.shutdown(socket.SHUT_WR)
    return relay(guests, deadline, lambda guest: guest.finished)


def log_stuck_tasks(guests: list[Guest]) -> None:
    for key in (END_QUIET, SHOW_CPUS, SHOW_BLOCKED_TASKS):
        for guest in guests:
            guest.press_sysrq(key)
        relay(guests, time.monotonic() + SYSRQ_SECONDS, lambda _: False)


def fault_of(guest: Guest) -> str | None:
    if fault := kernel_log.first_fault(guest.log):
        return f"{guest.name}'s kernel reported: {fault}"
    return f"{guest.name} stopped before the run's end" if guest.stopped else None


def main() -> int:
    args = parse(sys.argv[1:])
    with ExitStack() as cleanup:
        guests = boot(args, cleanup)
        timed_out = not run(guests, args, cleanup) and not any(guest.stopped for guest in guests)
        stage = "" if all(guest.ready for guest in guests) else ", still booting"
        if timed_out:
            log_stuck_tasks(guests)
    for guest in guests:
        guest.print_up_to(len(guest.unprinted))

    problems = [fault for guest in guests if (fault := fault_of(guest))]
    if timed_out:
        problems.append(f"timed out after {args.timeout} s{stage}")
    if not problems:
        return next((guest.exit_code for guest in guests if guest.exit_code), 0)
    for guest in guests:
        say(f"{guest.name}'s kernel log:\n{guest.log}")
    for problem in problems:
        say(problem)
    return TIMED_OUT if timed_out else KERNEL_FAILED


if __name__ == "__main__":
    run_program(main)
