/* Stopping a blocking run on Ctrl-C.
 *
 * Python notes a signal where only a thread with the GIL can see it, and a run's threads have none.
 * So once a run of the main thread has lasted a millisecond, a handler of ours goes in front of
 * Python's until the run ends. Shorter runs make no system call. Only the main thread may change
 * Python's handlers, and it is in the run. */
#include "native.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define UNWATCHED_NS 1000000

static pthread_t main_thread;
static struct sigaction python_action;
static atomic_bool has_tried_hook, is_hooked, was_interrupted;

static void on_interrupt(int number)
{
    python_action.sa_handler(number);
    was_interrupted = true;
}

static void hook_interrupt(void)
{
    if (atomic_exchange(&has_tried_hook, true) || sigaction(SIGINT, NULL, &python_action) != 0 ||
        python_action.sa_flags & SA_SIGINFO || python_action.sa_handler == SIG_DFL ||
        python_action.sa_handler == SIG_IGN)
        return;
    struct sigaction ours = python_action;
    ours.sa_handler = on_interrupt;
    is_hooked = sigaction(SIGINT, &ours, NULL) == 0;
}

static bool unhook_interrupt(void)
{
    if (!has_tried_hook)
        return false;
    if (is_hooked)
        sigaction(SIGINT, &python_action, NULL);
    is_hooked = has_tried_hook = false;
    return atomic_exchange(&was_interrupted, false);
}

/* The thread that forked is the child's main thread. */
static void after_fork(void)
{
    main_thread = pthread_self();
    unhook_interrupt();
}

void set_main_thread(unsigned long thread)
{
    main_thread = (pthread_t)thread;
    pthread_atfork(NULL, NULL, after_fork);
}

/* The coarse clock is a few nanoseconds to read, and a few milliseconds late. */
static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool should_stop(void *context)
{
    const stop_conditions *watch = context;
    if (watch->flag && __atomic_load_n(watch->flag, __ATOMIC_RELAXED))
        return true;
    if (!watch->is_on_main_thread)
        return false;
    if (!has_tried_hook && now_ns() - watch->began_ns > UNWATCHED_NS)
        hook_interrupt();
    return was_interrupted;
}

void begin_watch(stop_conditions *watch, const char *flag, trp_run_options *options)
{
    *watch = (stop_conditions){flag, pthread_equal(pthread_self(), main_thread), now_ns()};
    if (flag || watch->is_on_main_thread) {
        options->should_stop = should_stop;
        options->stop_context = watch;
    }
}

bool end_watch(const stop_conditions *watch)
{
    return watch->is_on_main_thread && unhook_interrupt();
}
