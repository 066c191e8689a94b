/* A model of the mailbox's idle hand-off (actor.c) and of sleeping and waking (claim.c, idle.c).
 *
 * Outside threads send to one actor, stop it, or claim a worker, while the runtime's threads search,
 * work and sleep. Each statement or atomic block is one sequentially consistent operation of the C.
 * In every interleaving the actor runs on one thread at a time, and when all threads are asleep
 * every accepted message has been handled or released.
 *
 * WORKERS, SENDERS, STOPPER and BORROWER choose the cast. Each NO_... takes out one step that the
 * protocol needs, and the check must then fail. */

#define FREE 0
#define CALLED 1
#define SEARCHING 2
#define BUSY 3
#define NO_WORKER WORKERS

byte worker[WORKERS];
byte sleepers, wake_count;
bool asleep[WORKERS]; /* Threads inside the futex. */
byte shared;        /* How often the actor is in the shared queue. */

bool scheduled, poked, closed, stopping;
byte stack, pending; /* Messages in the inbox, and taken from it. */

byte unsettled, running; /* For the assertions only. */

/* A futex wakes any one of its sleepers. */
inline ring() {
    if
    :: sleepers > 0 ->
        wake_count++;
        atomic {
            if
            :: asleep[0] -> asleep[0] = false
            :: asleep[WORKERS - 1] -> asleep[WORKERS - 1] = false
            :: else
            fi
        }
    :: else
    fi
}

/* Leaves in `found` the first worker that it could change, or NO_WORKER. */
inline change_any_worker(from, to, found) {
    found = 0;
    do
    :: atomic { found < WORKERS && worker[found] == from -> worker[found] = to; break }
    :: atomic { found < WORKERS && worker[found] != from -> found++ }
    :: found == NO_WORKER -> break
    od
}

inline call_worker() {
    do
    :: i < WORKERS && (worker[i] == CALLED || worker[i] == SEARCHING) -> break
    :: atomic { i < WORKERS && worker[i] != CALLED && worker[i] != SEARCHING -> i++ }
    :: i == NO_WORKER ->
        change_any_worker(FREE, CALLED, i);
        if
        :: i != NO_WORKER -> ring()
        :: else
        fi;
        break
    od;
    i = 0
}

inline call_worker_if(condition) {
    if
    :: condition -> call_worker()
    :: else
    fi
}

/* For whoever has just set the inbox's scheduled flag, if it was clear. */
inline share_if_woken() {
    if
    :: woke -> atomic { woke = false; shared++; assert(shared + running == 1) }; call_worker()
    :: else
    fi
}

inline run_actor() {
    do
    :: stopping ->
        atomic { unsettled = unsettled - pending - stack; pending = 0; stack = 0; closed = true };
        running--;
        break
    :: !stopping ->
        if
        :: atomic { pending > 0 -> pending--; unsettled-- }
        :: pending == 0 ->
            if
#ifdef NO_IDLE_COMPARE
            :: stack == 0 && !poked -> atomic { scheduled = false; running-- }; break
#else
            :: atomic { stack == 0 && !poked -> scheduled = false; running-- }; break
#endif
            :: stack > 0 || poked -> atomic { pending = stack; stack = 0; poked = false }
            fi
        fi
    od
}

proctype thread(byte me) {
    byte mine, heard, i;
sleep:
    atomic { sleepers++; mine = 0 };
    do
    :: heard = wake_count;
        change_any_worker(CALLED, SEARCHING, mine);
        if
        :: mine != NO_WORKER -> break
        :: else -> atomic { asleep[me] = (heard == wake_count); heard = 0; mine = 0 }; !asleep[me]
        fi
    od;
    atomic { sleepers--; heard = 0 };
search:
    if
    :: worker[mine] != SEARCHING -> goto sleep
    :: shared > 0 ->
        if
        :: atomic { worker[mine] == SEARCHING -> worker[mine] = BUSY }
        :: worker[mine] != SEARCHING -> goto sleep
        fi
    :: shared == 0 ->
        if
        :: atomic { worker[mine] == SEARCHING -> worker[mine] = FREE }
        :: worker[mine] != SEARCHING -> goto sleep
        fi;
#ifdef NO_RECHECK_BEFORE_SLEEP
        goto sleep;
#endif
        if
        :: shared == 0 -> goto sleep
        :: else
        fi;
        if
        :: atomic { worker[mine] == FREE -> worker[mine] = BUSY }
        :: worker[mine] != FREE -> goto sleep
        fi
    fi;
    do
    :: atomic { shared > 0 -> shared--; running++; assert(running == 1) }; run_actor()
    :: shared == 0 -> break
    od;
    worker[mine] = SEARCHING;
    goto search
}

proctype sender() {
    bool woke;
    byte i;
    atomic {
        if
        :: closed
        :: else -> stack++; unsettled++; poked = false; woke = !scheduled; scheduled = true
        fi
    };
    share_if_woken()
}

proctype stopper() {
    bool woke;
    byte i;
    stopping = true;
    atomic {
#ifndef NO_POKE
        poked = true;
#endif
        woke = !scheduled;
        scheduled = true
    };
    share_if_woken()
}

/* A blocking caller, whose own work never touches the shared queue. */
proctype borrower() {
    byte mine, state, i;
    do
    :: state < BUSY ->
        change_any_worker(state, BUSY, mine);
        if
        :: mine == NO_WORKER -> state++
        :: else ->
            call_worker_if(shared > 0);
            worker[mine] = FREE;
#ifndef NO_RECHECK_ON_RETURN
            call_worker_if(shared > 0);
#endif
            break
        fi
    :: else -> break
    od
}

init {
    byte i;
    atomic {
        for (i : 0 .. WORKERS - 1) { run thread(i) }
        for (i : 1 .. SENDERS) { run sender() }
#if STOPPER
        run stopper();
#endif
#if BORROWER
        run borrower();
#endif
    }
    timeout;
    assert(unsettled == 0 && shared == 0 && closed == stopping)
}
