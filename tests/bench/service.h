// SPDX-License-Identifier: GPL-2.0
// What crowd.c and exchange.c share: a server of one kind of request, and its client's half.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(x) ({ long r_ = (x); if (r_ < 0) { perror(#x); exit(1); } r_; })
#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(1))

// It is followed by `upload` bytes. The reply is the request again, and then `download` bytes.
struct request {
	uint64_t serial, upload, download;
	char padding[40];
};

static int family;
static struct sockaddr_storage address;
static socklen_t address_len;
static char bulk[1 << 16];

static inline double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

// A Unix socket ignores the host and the port. Port 0 is any that is free.
static inline void aim_at(const char *stack, const char *host, int port)
{
	struct sockaddr_in *in = (void *)&address;

	if (!strcmp(stack, "unix")) {
		address.ss_family = family = AF_UNIX;
		address_len = sizeof(address.ss_family);
		return;
	}
	if (strcmp(stack, "tcp") && strcmp(stack, "smc"))
		FAIL("the stack is tcp, unix or smc, not %s", stack);
	family = strcmp(stack, "smc") ? AF_INET : AF_SMC;
	*in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
	address_len = sizeof(*in);
	if (!inet_aton(host, &in->sin_addr))
		FAIL("not an IPv4 address: %s", host);
}

static inline int start_listening(void)
{
	int listener = MUST(socket(family, SOCK_STREAM, 0));

	MUST(bind(listener, (void *)&address, address_len));
	MUST(listen(listener, 2048));
	address_len = sizeof(address);
	MUST(getsockname(listener, (void *)&address, &address_len));
	return listener;
}

static inline int dial(void)
{
	int fd = MUST(socket(family, SOCK_STREAM, 0));

	MUST(connect(fd, (void *)&address, address_len));
	return fd;
}

static inline void put(int fd, const void *bytes, size_t count)
{
	for (size_t done = 0; done < count;)
		done += MUST(write(fd, bytes + done, count - done));
}

// Returns 0 if the stream ends first.
static inline int got(int fd, void *bytes, size_t count)
{
	for (size_t done = 0, more; done < count; done += more)
		if (!(more = MUST(read(fd, bytes + done, count - done))))
			return 0;
	return 1;
}

static inline void put_bulk(int fd, size_t count)
{
	for (size_t part; count; count -= part)
		put(fd, bulk, part = count < sizeof(bulk) ? count : sizeof(bulk));
}

static inline void get_bulk(int fd, size_t count)
{
	for (size_t part; count; count -= part)
		if (!got(fd, bulk, part = count < sizeof(bulk) ? count : sizeof(bulk)))
			FAIL("the stream ended early");
}

static inline void ask(int fd, size_t upload, size_t download)
{
	static uint64_t serial;
	struct request request = { ++serial, upload, download, "" }, reply;

	put(fd, &request, sizeof(request));
	put_bulk(fd, upload);
	if (!got(fd, &reply, sizeof(reply)) || reply.serial != serial)
		FAIL("request %lu got no reply, or another's", serial);
	get_bulk(fd, download);
}

// Returns 0 at the end of the stream.
static inline int answered(int fd)
{
	struct request request;

	if (!got(fd, &request, sizeof(request)))
		return 0;
	get_bulk(fd, request.upload);
	put(fd, &request, sizeof(request));
	put_bulk(fd, request.download);
	return 1;
}

static inline void serve(int listener)
{
	struct epoll_event events[64], watch = { EPOLLIN, { .fd = listener } };
	int poller = MUST(epoll_create1(0));

	MUST(epoll_ctl(poller, EPOLL_CTL_ADD, listener, &watch));
	for (;;)
		for (int i = 0, n = epoll_wait(poller, events, 64, -1); i < n; i++) {
			int fd = events[i].data.fd;

			if (fd == listener) {
				watch.data.fd = MUST(accept(listener, 0, 0));
				MUST(epoll_ctl(poller, EPOLL_CTL_ADD, watch.data.fd, &watch));
			} else if (!answered(fd)) {
				close(fd);
			}
		}
}

// Runs `server` in a process that ends with this one.
static inline pid_t start_server(void (*server)(int listener))
{
	int listener = start_listening();
	pid_t pid = MUST(fork());

	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		server(listener);
		exit(0);
	}
	close(listener);
	return pid;
}

// Sent so far in this namespace. SMC sends TCP data only to shake hands.
static inline long tcp_data_segments(void)
{
	char names[8192], values[8192], *name_at, *value_at, *name, *value;
	FILE *file = fopen("/proc/net/netstat", "r");

	if (!file || !fgets(names, sizeof(names), file) || !fgets(values, sizeof(values), file))
		FAIL("can't read /proc/net/netstat");
	fclose(file);
	name = strtok_r(names, " ", &name_at);
	value = strtok_r(values, " ", &value_at);
	while (name && value && strcmp(name, "TCPOrigDataSent")) {
		name = strtok_r(0, " ", &name_at);
		value = strtok_r(0, " ", &value_at);
	}
	if (!name || !value)
		FAIL("/proc/net/netstat has no TCPOrigDataSent");
	return atol(value);
}
