// SPDX-License-Identifier: GPL-2.0
/* The module's parameters. They are in C because not every `kernel` crate has them for `bool`. */

#include <linux/moduleparam.h>

bool rs_local_device = true;
module_param_named(local_device, rs_local_device, bool, 0444);
MODULE_PARM_DESC(local_device, "Join sockets of this host in memory; without it they use the DIBS loopback");

bool rs_own_option = true;
module_param_named(own_option, rs_own_option, bool, 0444);
MODULE_PARM_DESC(own_option, "Write and read TCP's SMC option; for tests, 0 leaves that to a kernel that can");
