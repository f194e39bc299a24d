#!/usr/bin/env python3
"""A handshake leaves room on the kernel's 16 KiB stack for deeper network devices than the lab's.

It needs the stack tracer, which Debian's kernels have, and must make the first contact.
"""

from lib import tracing
from lib.cases import STOCK, needs
from lib.harness import main
from lib.streams import exchange
from lib.utils import sysctl

# The module's deepest calls end in these kernel functions.
LEAVES = ["__alloc_frozen_pages_noprof", "__kmalloc_node_track_caller_noprof", "__dev_queue_xmit"]
MOST_BYTES = 11 << 10


def test_handshakes_leave_a_third_of_the_stack(net):
    tracing.mount()
    (tracing.ROOT / "stack_trace_filter").write_text("\n".join(LEAVES))
    with sysctl("kernel.stack_tracer_enabled", 1):
        for _ in range(4):
            exchange(net.pair(), 1 << 20)
    trace = (tracing.ROOT / "stack_trace").read_text()
    assert "smc_rs" in trace, trace
    assert int((tracing.ROOT / "stack_max_size").read_text()) < MOST_BYTES, trace


if __name__ == "__main__":
    main(globals(), needs=needs(kernel=STOCK))
