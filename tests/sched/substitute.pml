/* A model of how workers lend their turns to a substitute (substitute.c).
 *
 * The first worker gives way to its substitute a few times. The substitute then finishes, or pauses and
 * queues a task by which any worker resumes it. A lender may give up waiting at any moment, as it does
 * for a stalled turn. Workers may block for good on a lock that the substitute holds, and it then
 * withdraws its task and takes a turn by itself. Each statement or atomic block is one sequentially consistent operation of the
 * C. In every interleaving a turn is given only to a substitute that has none, no more threads work
 * than there are workers unless a lender gave up, and the substitute is not left paused.
 *
 * Each NO_... takes out a step, or reverses an order, that the protocol needs, and the check must then fail. */

#define WORKERS 2
#define SUBSTITUTIONS 3
#define PAUSES 2

byte turn;
bool busy, resumption_queued;

byte working; /* For the assertions only. */
bool gave_up;

inline work() {
    atomic { working++; assert(working <= WORKERS || gave_up) };
    working--
}

active proctype substitute() {
    byte pauses;
    do
#ifndef NO_TURN_OF_ITS_OWN
    :: resumption_queued && turn % 2 == 0 ->
#ifdef NO_WITHDRAWAL
        gave_up = true; turn++
#else
        if
        :: atomic { resumption_queued -> resumption_queued = false }; gave_up = true; turn++
        :: !resumption_queued
        fi
#endif
#endif
    :: turn % 2 == 1;
        work();
        if
        :: pauses < PAUSES ->
            pauses++;
#ifdef NO_TURN_BEFORE_REQUEST
            resumption_queued = true;
            turn++
#else
            turn++;
            resumption_queued = true
#endif
        :: true ->
#ifdef NO_TURN_BEFORE_FREE
            busy = false;
            turn++
#else
            turn++;
            busy = false
#endif
        fi
    od
}

inline lend() {
    atomic { turn++; given = turn; assert(given % 2 == 1) };
    if
    :: turn != given
    :: gave_up = true
    fi;
    work()
}

active [WORKERS] proctype worker() {
    byte substitutions, given;
    do
    :: _pid == 1 && substitutions < SUBSTITUTIONS && !busy -> substitutions++; busy = true; lend()
    :: atomic { resumption_queued -> resumption_queued = false }; lend()
    :: busy -> break
    od
}

active proctype judge() {
    timeout -> assert(!busy && turn % 2 == 0)
}
