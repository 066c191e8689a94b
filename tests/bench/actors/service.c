/* What a service meets, on loopback only.
 *
 *     service ask          prints the nanoseconds of a trp_ask, on the worker's own processor
 *     service echo         serves TCP echo on two workers until its input ends; prints its port
 *     service bare         the same as a bare epoll loop: what the kernel alone costs
 *     service load PORT PID
 *                          keeps a request open on each of 1,000 connections for a second; prints
 *                          the nanoseconds for each request, the p99 of their times, and the CPU
 *                          time for each of the server, which is process PID, and of itself */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <troupe/actor.h>
#include <unistd.h>

enum {
    ASKS = 20000,
    CONNECTIONS = 1000,
    REQUEST_BYTES = 64,
    MOST_REQUESTS = 1 << 21
};
#define LOAD_TIME 1000000000L

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static long read_clock(clockid_t clock)
{
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

static trp_runtime *start_workers(void)
{
    trp_runtime *runtime;
    CHECK(!trp_runtime_create(&(trp_runtime_options){sizeof(trp_runtime_options), 2}, &runtime,
                              NULL));
    return runtime;
}

static void answer(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)self, (void)state;
    trp_send(runtime, message->reply_to, message);
}

static void ask(void)
{
    static const trp_behavior answering = {answer};
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    trp_runtime *runtime = start_workers();
    trp_actor actor;
    CHECK(!trp_spawn(runtime, &answering, NULL, &actor));
    long began = now();
    for (int i = 0; i < ASKS; i++) {
        trp_message request = {0}, *reply;
        CHECK(!trp_ask(runtime, actor, &request, TRP_FOREVER, &reply) && reply == &request);
    }
    printf("%ld\n", (now() - began) / ASKS);
    trp_runtime_destroy(runtime);
}

typedef struct connection {
    trp_notice ready;
    int fd;
} connection;

/* False at the connection's end. */
static bool echo_bytes(int fd)
{
    char bytes[REQUEST_BYTES];
    ssize_t count = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (count > 0)
        send(fd, bytes, (size_t)count, MSG_NOSIGNAL);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

static void echo_once(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)message;
    connection *own = state;
    if (echo_bytes(own->fd))
        CHECK(!trp_watch_fd(runtime, own->fd, TRP_READABLE, self, &own->ready));
}

static struct sockaddr_in loopback(long port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
}

static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0 && !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    return fd;
}

static int listen_and_print_port(void)
{
    struct sockaddr_in address = loopback(0);
    int listener = open_socket();
    CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) &&
          !listen(listener, CONNECTIONS) &&
          !getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return listener;
}

static void echo(void)
{
    static const trp_behavior echoing = {echo_once};
    static connection all[CONNECTIONS];
    trp_runtime *runtime = start_workers();
    int listener = listen_and_print_port();
    for (connection *each = all; each < all + CONNECTIONS; each++) {
        trp_actor actor;
        each->fd = accept(listener, NULL, NULL);
        CHECK(each->fd >= 0 && !trp_spawn(runtime, &echoing, each, &actor) &&
              !trp_send(runtime, actor, &each->ready.message));
    }
    getchar();
    exit(0);
}

static void add_to_set(int set, int fd)
{
    CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}));
}

static void bare_echo(void)
{
    int listener = listen_and_print_port(), set = epoll_create1(0);
    for (int i = 0; i < CONNECTIONS; i++)
        add_to_set(set, accept(listener, NULL, NULL));
    for (struct epoll_event events[CONNECTIONS];;)
        for (int i = 0, ready = epoll_wait(set, events, CONNECTIONS, -1); i < ready; i++)
            if (!echo_bytes(events[i].data.fd))
                close(events[i].data.fd);
}

static int compare(const void *a, const void *b)
{
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

/* A request holds the time of its sending. */
static void send_request(int fd)
{
    long request[REQUEST_BYTES / sizeof(long)] = {now()};
    CHECK(send(fd, request, sizeof request, MSG_NOSIGNAL) == sizeof request);
}

/* Returns the time at which its request was sent. */
static long receive_reply(int fd)
{
    long reply[REQUEST_BYTES / sizeof(long)];
    CHECK(recv(fd, reply, sizeof reply, MSG_WAITALL) == sizeof reply);
    return *reply;
}

static void load(long port, pid_t server)
{
    static long times[MOST_REQUESTS];
    struct sockaddr_in address = loopback(port);
    int set = epoll_create1(0), fds[CONNECTIONS];
    for (int i = 0; i < CONNECTIONS; i++) {
        fds[i] = open_socket();
        CHECK(!connect(fds[i], (struct sockaddr *)&address, sizeof address));
        add_to_set(set, fds[i]);
    }
    /* One request on each first, so that no server is timed while it accepts. */
    for (int i = 0; i < CONNECTIONS; i++) {
        send_request(fds[i]);
        receive_reply(fds[i]);
    }
    clockid_t server_clock;
    CHECK(!clock_getcpuclockid(server, &server_clock));
    long server_cpu = -read_clock(server_clock), own_cpu = -read_clock(CLOCK_PROCESS_CPUTIME_ID);
    long began = now(), count = 0;
    for (int i = 0; i < CONNECTIONS; i++)
        send_request(fds[i]);
    while (now() - began < LOAD_TIME && count + CONNECTIONS <= MOST_REQUESTS) {
        struct epoll_event events[CONNECTIONS];
        for (int i = 0, ready = epoll_wait(set, events, CONNECTIONS, 1000); i < ready; i++) {
            long sent = receive_reply(events[i].data.fd);
            CHECK(sent >= began);
            times[count++] = now() - sent;
            send_request(events[i].data.fd);
        }
    }
    long elapsed = now() - began;
    server_cpu += read_clock(server_clock);
    own_cpu += read_clock(CLOCK_PROCESS_CPUTIME_ID);
    CHECK(count > 0);
    qsort(times, (size_t)count, sizeof *times, compare);
    printf("%ld %ld %ld %ld\n", elapsed / count, times[count * 99 / 100], server_cpu / count,
           own_cpu / count);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "ask") == 0)
        ask();
    else if (argc == 2 && strcmp(argv[1], "echo") == 0)
        echo();
    else if (argc == 2 && strcmp(argv[1], "bare") == 0)
        bare_echo();
    else if (argc == 4 && strcmp(argv[1], "load") == 0)
        load(strtol(argv[2], NULL, 10), (pid_t)strtol(argv[3], NULL, 10));
    else
        return 2;
    return 0;
}
