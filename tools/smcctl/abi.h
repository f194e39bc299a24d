/* SPDX-License-Identifier: GPL-2.0 */
/* The headers that generate-abi turns into src/abi/generated.rs. */

#include <sys/socket.h>

#include <linux/in.h>
#include <linux/inet_diag.h>
#include <linux/smc.h>
#include <linux/smc_diag.h>
#include <linux/sock_diag.h>

#include "../../include/uapi/linux/smc_rs.h"
