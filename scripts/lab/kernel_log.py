"""Finds the kernel's reports of its own faults in a console log."""

import re

FAULT = re.compile(
    r"""^\[\ *[\d.]+\]\ (
        (\[\ )?BUG:?\ .* | WARNING:\ .* | Oops.* | UBSAN:\ .* | kernel\ BUG\ .* | Kernel\ panic\ .*
      | Unable\ to\ handle\ kernel\ .* | Internal\ error:\ .*
      | rust_kernel:\ panicked.*
      | INFO:\ task\ .*\ blocked.*
      | INFO:\ trying\ to\ register\ non-static\ key.*
      | rcu:\ INFO:\ .*\ stalls?\ .*
      | watchdog:\ BUG:\ .*
      | kmemleak:\ \d+\ new\ suspected\ .*
      | unregister_netdevice:\ waiting\ .*
    )""",
    re.MULTILINE | re.VERBOSE,
)


def first_fault(log: str) -> str | None:
    found = FAULT.search(log)
    return found[1] if found else None
