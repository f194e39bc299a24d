/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* What smc_rs adds to the SMC socket interface. */
#ifndef _UAPI_LINUX_SMC_RS_H
#define _UAPI_LINUX_SMC_RS_H

#include <linux/types.h>

#ifndef SOL_SMC
#define SOL_SMC 286
#endif

/*
 * setsockopt(fd, SOL_SMC, SMC_RS_ADOPT, &on, sizeof(int)), on any SMC socket: while it is on, the
 * calling thread gets SMC sockets where it asks for TCP. So do threads and processes that it starts.
 */
#define SMC_RS_ADOPT 257

/*
 * setsockopt(fd, SOL_SMC, SMC_RS_RETURN, &on, sizeof(int)): returns an SMC connection to TCP, and
 * waits until it has returned. It fails with EOPNOTSUPP if the peer can't do that, and with
 * ETIMEDOUT after 10 s, when the return goes on. On any other socket it does nothing.
 */
#define SMC_RS_RETURN 258

/* getsockopt(fd, SOL_SMC, SMC_RS_INFO, &info, &len) */
#define SMC_RS_INFO 256

/* Grows at its end. A shorter buffer gets a prefix, and len says how much was written. */
struct smc_rs_info {
	__u32 mode;		/* SMC_RS_MODE_* */
	__u32 fallback_reason;	/* why it is TCP, or why it broke; 0 if there is no reason (yet) */
	__u32 peer_diagnosis;	/* the code in the peer's Decline, or 0 */
	__u32 vendor_id;	/* SMC_RS_VENDOR_ID if the link group has agreed on extensions, or 0 */
	__u32 attr_mod;		/* those extensions: SMC_RS_ECE_* */
};

#define SMC_RS_VENDOR_ID	0x025253

/* The bits of attr_mod, and of the sysctl net.smc.ece_mask. */
#define SMC_RS_ECE_KEY_NOTICES	0x1	/* SMC-R: no rkey round trip in connect or close */
#define SMC_RS_ECE_URGENT_ECHO	0x2	/* the bytes behind an urgent one follow at once */
#define SMC_RS_ECE_BUNDLES	0x4	/* SMC-R: one send for short writes and their cursors */
#define SMC_RS_ECE_RETURN	0x8	/* a connection can return to TCP */
#define SMC_RS_ECE_ELASTIC_RINGS 0x100	/* SMC-R: rings grow and shrink with the stream */
#define SMC_RS_ECE_LARGE_RINGS	0x200	/* SMC-R: elastic rings grow to 4 MiB */

/* The values of SMC_DIAG_MODE_* in linux/smc_diag.h. A socket is TCP until it has negotiated. */
#define SMC_RS_MODE_SMCR	0
#define SMC_RS_MODE_TCP		1
#define SMC_RS_MODE_SMCD	2

/* A fallback's reason is a CLC decline code. These say why a connection was ended instead. */
#define SMC_RS_REASON_CLC_MALFORMED	0x7f010000
#define SMC_RS_REASON_CLC_TIMEOUT	0x7f020000
#define SMC_RS_REASON_TCP_CLOSED	0x7f030000
#define SMC_RS_REASON_BAD_CURSOR	0x7f040000
#define SMC_RS_REASON_LINK_LOST		0x7f050000
#define SMC_RS_REASON_FAILOVER		0x7f070000
#define SMC_RS_REASON_BAD_MARKER	0x7f0a0000

/* The socket was asked for as TCP, and its port is not in the sysctl net.smc.adopt_ports. */
#define SMC_RS_REASON_PORT_NOT_ENABLED	0x7f060000
/* The listener answered the SYN without SMC, since it has too many handshakes pending. */
#define SMC_RS_REASON_TOO_MANY_HANDSHAKES	0x7f080000
/* The SYN-ACK only echoed the SYN's options. */
#define SMC_RS_REASON_OPTION_MIRRORED	0x7f090000

/* A decline code of our own: the buffers have reached the sysctl net.smc.max_memory. */
#define SMC_RS_REASON_MEMORY_LIMIT	0x7f100000
/* Another: there are too many link groups, with this peer or in all. */
#define SMC_RS_REASON_LINK_GROUP_LIMIT	0x7f110000
/* Another: TCP's packets take a tunnel, or some other path that RDMA would not. */
#define SMC_RS_REASON_OTHER_PATH	0x7f120000
/* Another: SMC with this peer has failed a short while ago, and is not tried again yet. */
#define SMC_RS_REASON_PEER_FAILED	0x7f130000
/* Another: the SYNs crossed, so neither end is CLC's server. */
#define SMC_RS_REASON_SIMULTANEOUS_OPEN	0x7f140000
/* Another: the port or the peer is excluded. */
#define SMC_RS_REASON_EXCLUDED		0x7f150000
/* Another: the module is about to be unloaded. */
#define SMC_RS_REASON_UNLOADING		0x7f160000
#define SMC_RS_REASON_ROCE_VERSION	0x7f170000

/* These say why a connection that used SMC has returned to TCP. */
#define SMC_RS_REASON_RETURN_DRAINED	0x7f200000
#define SMC_RS_REASON_RETURN_OPTION	0x7f210000
#define SMC_RS_REASON_RETURN_BY_PEER	0x7f220000
#define SMC_RS_REASON_RETURN_LINK_LOST	0x7f230000
#define SMC_RS_REASON_RETURN_IPSEC	0x7f240000

/*
 * Netlink attributes beside those of linux/smc.h and linux/smc_diag.h. They are numbered from 256,
 * so that older programs pass over them.
 */

/* sock_diag: this bit of diag_ext asks for SMC_RS_DIAG_STREAM, which every socket has. */
#define SMC_RS_DIAG_EXT		0x80
#define SMC_RS_DIAG_STREAM	256

/* Grows at its end. It counts the program's bytes, also after a fallback. */
struct smc_rs_diag_stream {
	__aligned_u64 bytes_sent;	/* not counting the unsent */
	__aligned_u64 bytes_received;	/* counting the unread */
	__u32 unread;
	__u32 unsent;
	__u32 vendor_id;		/* as in struct smc_rs_info */
	__u32 attr_mod;
	__u32 family;			/* AF_INET or AF_INET6: how to read the addresses */
	__u32 reserved;
};

/*
 * SMC_NETLINK_GET_STATS: a nest beside SMC_GEN_STATS, with the namespace's buffers in bytes. The
 * first namespace gets the whole host's.
 */
#define SMC_RS_GEN_MEMORY		256
#define SMC_RS_NLA_MEMORY_IN_USE	1	/* u64 */
#define SMC_RS_NLA_MEMORY_CACHED	2	/* u64: kept for later connections */
#define SMC_RS_NLA_MEMORY_LIMIT		3	/* u64: net.smc.max_memory */

/*
 * SMC_NETLINK_GET_STATS: more nests beside SMC_GEN_STATS. The first has the namespace's open SMC
 * connections. The others occur once for each reason for which connections have returned to TCP, or
 * have been aborted by something other than a program.
 */
#define SMC_RS_GEN_OPEN			257
#define SMC_RS_NLA_OPEN_SMCR		1	/* u64 */
#define SMC_RS_NLA_OPEN_SMCD		2	/* u64 */
#define SMC_RS_GEN_RETURNED		258
#define SMC_RS_GEN_ABORTED		259
#define SMC_RS_NLA_ENDED_REASON		1	/* u32 */
#define SMC_RS_NLA_ENDED_COUNT		2	/* u64 */

/* In SMC_GEN_SYS_INFO: what the module uses of the kernel that it was built for. */
#define SMC_RS_NLA_SYS_KERNEL		256	/* u32: SMC_RS_KERNEL_* */
#define SMC_RS_KERNEL_INFINIBAND	0x1	/* without it there is no SMC-R */
#define SMC_RS_KERNEL_DIBS		0x2	/* without it there are no ISM devices */
#define SMC_RS_KERNEL_SMC_OPTION	0x4	/* without it smc_rs handles TCP's SMC option itself */

/* In SMC_GEN_FBACK_STATS: the reason's count, which SMC_NLA_FBACK_STATS_RSN_CNT cuts to 16 bits. */
#define SMC_RS_NLA_FBACK_COUNT		256	/* u64 */

/* In SMC_GEN_LGR_SMCR and SMC_GEN_LGR_SMCD: the group's SMC_RS_ECE_* bits. */
#define SMC_RS_NLA_LGR_ECE		256	/* u32 */

/* In a request for SMC_NETLINK_GET_DEV_SMCD: list the loopback device too. */
#define SMC_RS_NLA_ALL_DEVICES		2	/* flag */

/* In SMC_GEN_DEV_SMCD: the device's name in sysfs, and its GID in network order. */
#define SMC_RS_NLA_DEV_NAME		256	/* string */
#define SMC_RS_NLA_DEV_GID		257	/* 16 bytes */

/* In SMC_GEN_DEV_SMCR: why the device can't carry links, if it can't, and its faults so far. */
#define SMC_RS_NLA_DEV_UNUSABLE			258	/* u32: SMC_RS_UNUSABLE_* */
#define SMC_RS_NLA_DEV_FAILED_COMPLETIONS	259	/* u64: not counting flushed requests */
#define SMC_RS_NLA_DEV_QUEUE_PAIR_EVENTS	260	/* u64: errors of queue pairs and their CQs */
#define SMC_RS_NLA_DEV_FAILED_MAPPINGS		261	/* u64: refused DMA mappings */
#define SMC_RS_UNUSABLE_NOT_ROCE		1	/* its ports speak InfiniBand or iWARP */
#define SMC_RS_UNUSABLE_NO_QUEUE_PAIRS		2	/* the kernel gets no RC queue pairs */
#define SMC_RS_UNUSABLE_NO_FAST_REGISTRATION	3
#define SMC_RS_UNUSABLE_PAGE_SIZE		4	/* its smallest page is larger than the host's */
#define SMC_RS_UNUSABLE_SHORT_QUEUES		5

/*
 * Two more commands of the family SMC_GEN_NETLINK. Both are dumps that wait for no peer, and list
 * the sockets that are not done yet. The caller repeats the request until the list is empty.
 *
 * SMC_RS_NETLINK_DRAIN concerns the SMC connections of the caller's namespace, in which it needs
 * CAP_NET_ADMIN. With SMC_RS_NLA_DRAIN_BEGIN they begin to return to TCP, and those that can't are
 * listed too. Without it, only the connections that are still returning are listed.
 *
 * SMC_RS_NETLINK_UNLOAD concerns every socket of the host, and needs CAP_NET_ADMIN there. If a
 * socket can never be given back, it lists those and changes nothing. Otherwise new connections stay
 * on TCP for the next 5 s, and all connections begin to return. Once all have returned, it gives
 * every socket back to TCP. After an empty list the module can be removed.
 */
#define SMC_RS_NETLINK_DRAIN		128
#define SMC_RS_NETLINK_UNLOAD		129

#define SMC_RS_NLA_DRAIN_BEGIN		1	/* flag */
/* Only connections with one of these ports at either end: bit N % 8 of byte N / 8 is port N. */
#define SMC_RS_NLA_DRAIN_PORTS		2	/* 8192 bytes */

/* The attributes of each listed socket. A call on an unknown socket has only the first. */
#define SMC_RS_NLA_PENDING_CAUSE	1	/* u32: SMC_RS_PENDING_* */
#define SMC_RS_NLA_PENDING_INODE	2	/* u64: 0 if no program has the socket */
#define SMC_RS_NLA_PENDING_NETNS	3	/* u32: the inode number of its namespace */
#define SMC_RS_NLA_PENDING_ADDRESS	4	/* 16 bytes: an IPv4 address is mapped */
#define SMC_RS_NLA_PENDING_PORT		5	/* u32 */
#define SMC_RS_NLA_PENDING_PEER_ADDRESS	6	/* 16 bytes */
#define SMC_RS_NLA_PENDING_PEER_PORT	7	/* u32 */
/* The reply to SMC_RS_NLA_DRAIN_BEGIN has one more message, with only this attribute. */
#define SMC_RS_NLA_DRAIN_BEGUN		8	/* u64: how many connections have begun to return */

/* The first two never end by waiting. */
#define SMC_RS_PENDING_PEER_CANNOT	1	/* the peer has not agreed to SMC_RS_ECE_RETURN */
#define SMC_RS_PENDING_NO_FILE		2	/* the socket belongs to the kernel itself */
#define SMC_RS_PENDING_RETURNING	3	/* it waits for the peer's answer on TCP */
#define SMC_RS_PENDING_HANDSHAKE	4	/* its handshake has not ended */
#define SMC_RS_PENDING_NOT_ACCEPTED	5	/* a listener has clients that were offered SMC */
#define SMC_RS_PENDING_IN_CALL		6	/* a call on it has not returned */

#endif
