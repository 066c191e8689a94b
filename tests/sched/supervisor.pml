/* A model of supervision (supervisor.c).
 *
 * ROOT supervises LEAF and INNER, and INNER supervises DEEP. Either supervisor may be one-for-all,
 * and INNER may reach its limit at any failure. A child may fail in its start or in a request, and
 * LEAF may be stopped for good. A back-off lasts any time. Actors share nothing but mailboxes, so
 * each handler is one step; pause.pml models the mailboxes. In every interleaving:
 *
 * - a child handles requests only between a start and its stop;
 * - a request that a child kept is refused before the child starts again;
 * - a supervisor restarts all its children only once everything below it has stopped;
 * - in the end all run again, and every request sent to an address has been handled.
 *
 * Each NO_... takes out a step that the protocol needs, and the check must then fail. */

#define ROOT 0
#define INNER 1
#define LEAF 2
#define DEEP 3
#define ALL 4
#define FAILURES 3

#define parent_of(actor) (actor == DEEP -> INNER : ROOT)
#define is_supervisor(actor) (actor <= INNER)

mtype = { START, SUSPEND, FAILED, SUSPENDED, RESTART_DUE };

/* A signal is its kind, its peer and an epoch. */
chan signals[4] = [5] of { mtype, byte, byte };
chan held = [4] of { mtype, byte, byte }; /* By INNER while it is down. */
chan timers[2] = [3] of { byte, byte };

bool running[4] = true, paused[4], ended[4];
byte queued[4], kept[4], unacknowledged[4];
bool one_for_all[2], all_are_down[2];
byte suspending[2], epoch[2];
byte failures;
bool stops_leaf;

/* Of the handler that runs. */
hidden byte kind, peer, number;

inline signal(to, what, from, value) { assert(nfull(signals[to])); signals[to] ! what, from, value }

inline suspend(self, child) { signal(child, SUSPEND, self, 0); suspending[self]++ }

inline suspend_all(self) {
    all_are_down[self] = true;
#ifndef NO_EPOCH
    epoch[self]++;
#endif
    if :: self == ROOT -> suspend(self, LEAF); suspend(self, INNER) :: else -> suspend(self, DEEP) fi
}

inline go_down(self) {
#ifndef NO_PAUSE
    paused[self] = true;
#endif
    if :: running[self] && is_supervisor(self) -> suspend_all(self) :: else fi;
#ifndef NO_REFUSAL
    kept[self] = 0;
#endif
    running[self] = false
}

inline fail(self) { go_down(self); signal(parent_of(self), FAILED, self, 0) }

inline may_fail(self) { if :: failures < FAILURES -> failures++; fail(self) :: skip fi }

inline plan_restart(self, child) {
    if :: signal(self, RESTART_DUE, child, epoch[self]) :: timers[self] ! child, epoch[self] fi
}

inline start_all_when_suspended(self) {
    if :: all_are_down[self] && !suspending[self] -> plan_restart(self, ALL) :: else fi
}

inline restart(self) {
    if
    :: self == INNER -> fail(self)
    :: one_for_all[self] -> suspend_all(self)
    :: !one_for_all[self] -> plan_restart(self, peer)
    fi
}

inline supervise(self) {
    if
    :: kind == FAILED && !all_are_down[self] -> restart(self)
    :: kind == SUSPENDED -> suspending[self]--; start_all_when_suspended(self)
    :: kind == RESTART_DUE && number == epoch[self] ->
        all_are_down[self] = false;
        if
        :: peer != ALL -> signal(peer, START, 0, 0)
        :: peer == ALL && self == INNER -> assert(!running[DEEP]); signal(DEEP, START, 0, 0)
        :: else ->
            assert(!running[LEAF] && !running[INNER] && !running[DEEP]);
            signal(LEAF, START, 0, 0);
            signal(INNER, START, 0, 0)
        fi
    :: else
    fi
}

inline start_running(self) {
    assert(!kept[self]);
    running[self] = true;
    paused[self] = false;
    if
    :: is_supervisor(self) ->
        start_all_when_suspended(self);
        do
        :: running[self] && len(held) > 0 -> held ? kind, peer, number; supervise(self)
        :: else -> break
        od
    :: else -> may_fail(self)
    fi
}

inline acknowledge(self) {
    do
    :: unacknowledged[self] -> unacknowledged[self]--; signal(parent_of(self), SUSPENDED, self, 0)
    :: else -> break
    od
}

inline receive_signal(self) {
    if
#ifdef NO_ACKNOWLEDGEMENT_BY_RELEASE
    :: ended[self]
#else
    :: ended[self] -> unacknowledged[self] = kind == SUSPEND
#endif
    :: !ended[self] && kind == START -> if :: !running[self] -> start_running(self) :: else fi
    :: !ended[self] && kind == SUSPEND -> go_down(self); unacknowledged[self]++
    :: else ->
        if
        :: running[self] -> supervise(self)
        :: !running[self] && kind == SUSPENDED -> suspending[self]--
        :: else -> assert(nfull(held)); held ! kind, peer, number
        fi
    fi;
    if
#ifndef NO_WAIT_FOR_SUBTREE
    :: self == INNER && suspending[INNER]
#endif
    :: else -> acknowledge(self)
    fi
}

active [4] proctype actor() {
    do
    :: atomic { signals[_pid] ? kind, peer, number -> receive_signal(_pid) }
    :: atomic {
            queued[_pid] && !paused[_pid] ->
            assert(running[_pid]);
            queued[_pid]--;
            kept[_pid] = true;
            may_fail(_pid)
        }
    :: atomic {
            is_supervisor(_pid) && len(timers[_pid % 2]) > 0 ->
            timers[_pid] ? peer, number;
            signal(_pid, RESTART_DUE, peer, number)
        }
    :: atomic { _pid == LEAF && stops_leaf && !ended[LEAF] -> go_down(LEAF); ended[LEAF] = true }
    od
}

init {
    atomic {
        if :: one_for_all[ROOT] = true :: skip fi;
        if :: one_for_all[INNER] = true :: skip fi;
        if :: stops_leaf = true :: skip fi;
        queued[LEAF] = 2;
        queued[DEEP] = 2
    };
    timeout;
    assert(running[INNER] && running[DEEP] && !queued[DEEP]);
    assert(ended[LEAF] || (running[LEAF] && !queued[LEAF]))
}
