/* SPDX-License-Identifier: GPL-2.0 */
/* The C module's events, under its names. Where it records a pointer, these have a number. */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM smc

#if !defined(SMC_RS_TRACE_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define SMC_RS_TRACE_EVENTS_H

#include <linux/tracepoint.h>

TRACE_EVENT(smc_switch_to_fallback,
	TP_PROTO(u64 cookie, u64 net, u32 reason),
	TP_ARGS(cookie, net, reason),
	TP_STRUCT__entry(__field(u64, sk) __field(u64, clcsk) __field(u64, net_cookie) __field(int, fallback_rsn)),
	TP_fast_assign(__entry->sk = __entry->clcsk = cookie; __entry->net_cookie = net; __entry->fallback_rsn = reason;),
	TP_printk("sk=%016llx clcsk=%016llx net=%llu fallback_rsn=%d",
		  __entry->sk, __entry->clcsk, __entry->net_cookie, __entry->fallback_rsn));

DECLARE_EVENT_CLASS(smc_rs_transfer,
	TP_PROTO(u64 cookie, u64 net, size_t bytes, const char *device),
	TP_ARGS(cookie, net, bytes, device),
	TP_STRUCT__entry(__field(u64, smc) __field(u64, net_cookie) __field(size_t, len) __string(name, device)),
	TP_fast_assign(__entry->smc = cookie; __entry->net_cookie = net; __entry->len = bytes; __assign_str(name);),
	TP_printk("smc=%016llx net=%llu len=%zu dev=%s",
		  __entry->smc, __entry->net_cookie, __entry->len, __get_str(name)));

DEFINE_EVENT(smc_rs_transfer, smc_tx_sendmsg,
	TP_PROTO(u64 cookie, u64 net, size_t bytes, const char *device),
	TP_ARGS(cookie, net, bytes, device));

DEFINE_EVENT(smc_rs_transfer, smc_rx_recvmsg,
	TP_PROTO(u64 cookie, u64 net, size_t bytes, const char *device),
	TP_ARGS(cookie, net, bytes, device));

TRACE_EVENT(smcr_link_down,
	TP_PROTO(u8 link, u32 group, u64 net, int was, const char *device),
	TP_ARGS(link, group, net, was, device),
	TP_STRUCT__entry(__field(u64, lnk) __field(u64, lgr) __field(u64, net_cookie) __field(int, state) __string(name, device)),
	TP_fast_assign(__entry->lnk = link; __entry->lgr = group; __entry->net_cookie = net; __entry->state = was; __assign_str(name);),
	TP_printk("lnk=%016llx lgr=%016llx net=%llu state=%d dev=%s",
		  __entry->lnk, __entry->lgr, __entry->net_cookie, __entry->state, __get_str(name)));

/* events.c defines these. */
void rs_trace_smc_switch_to_fallback(u64 cookie, u64 net, u32 reason);
void rs_trace_smc_tx_sendmsg(u64 cookie, u64 net, size_t bytes, const char *device);
void rs_trace_smc_rx_recvmsg(u64 cookie, u64 net, size_t bytes, const char *device);
void rs_trace_smcr_link_down(u8 link, u32 group, u64 net, int was, const char *device);

#endif

#undef TRACE_INCLUDE_PATH
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
