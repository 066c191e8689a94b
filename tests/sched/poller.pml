/* A model of threads that sleep on a futex or on descriptors (idle.c and poller.c).
 *
 * One outside thread watches a descriptor, which may become ready, and another calls for workers. A
 * thread that answers a call stays in its handler for good. Each statement or atomic block is one
 * sequentially consistent operation of the C. In every interleaving, while a thread sleeps, no call
 * is unanswered and no ready descriptor unseen.
 *
 * Each NO_... takes out a step that the protocol needs, and the check must then fail. */

#define THREADS 2

byte wake_count, sleepers, calls;
bool on_futex[THREADS];
bool has_sleeper, wake_fd, watched, ready;

inline wake_sleeper() {
    if
    :: sleepers > 0 ->
        wake_count++;
        atomic {
            if
            :: on_futex[0] -> on_futex[0] = false; woke = true
            :: on_futex[1] -> on_futex[1] = false; woke = true
            :: else -> woke = false
            fi
        };
#ifndef NO_WAKE_OF_POLLER
        if :: !woke && has_sleeper -> wake_fd = true :: else fi
#endif
    :: else
    fi
}

inline wake_if_unpolled() {
    if
    :: watched -> if :: !has_sleeper -> wake_sleeper() :: else fi
    :: else
    fi
}

active [THREADS] proctype thread() {
    byte seen;
    bool polls, was_woken, was_ready;
    sleepers++;
    do
    :: seen = wake_count;
        atomic { if :: calls > 0 -> calls--; break :: else fi };
        polls = watched;
        atomic { polls = polls && !has_sleeper; has_sleeper = has_sleeper || polls };
        if
        :: polls ->
            if
#ifdef NO_LOOK_AT_COUNT
            :: true ->
#else
            :: wake_count != seen -> was_woken = false; was_ready = false
            :: else ->
#endif
                atomic { wake_fd || (ready && watched); was_woken = wake_fd; was_ready = ready }
            fi;
            if :: was_woken -> wake_fd = false :: else fi;
            has_sleeper = false;
            if :: was_ready -> watched = false :: else fi
        :: else ->
            on_futex[_pid] = wake_count == seen;
            !on_futex[_pid]
        fi
    od;
    sleepers--
}

active proctype watcher() {
    bool woke;
    watched = true;
#ifndef NO_WAKE_ON_WATCH
    wake_if_unpolled();
#endif
    if :: ready = true :: skip fi
}

active proctype caller() {
    bool woke;
    byte made;
    do
    :: made < THREADS -> made++; calls++; wake_sleeper()
    :: break
    od
}

active proctype judge() {
    timeout -> assert(sleepers == 0 || (calls == 0 && !(ready && watched)))
}
