// SPDX-License-Identifier: GPL-2.0
/* Defines the events, which only C's macros can. */

#define CREATE_TRACE_POINTS
#include "events.h"

void rs_trace_smc_switch_to_fallback(u64 cookie, u64 net, u32 reason) { trace_smc_switch_to_fallback(cookie, net, reason); }
void rs_trace_smc_tx_sendmsg(u64 cookie, u64 net, size_t bytes, const char *device) { trace_smc_tx_sendmsg(cookie, net, bytes, device); }
void rs_trace_smc_rx_recvmsg(u64 cookie, u64 net, size_t bytes, const char *device) { trace_smc_rx_recvmsg(cookie, net, bytes, device); }
void rs_trace_smcr_link_down(u8 link, u32 group, u64 net, int was, const char *device) { trace_smcr_link_down(link, group, net, was, device); }
