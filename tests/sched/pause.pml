/* A model of an actor's two inboxes (actor.c).
 *
 * One thread sends ordinary messages, and another urgent ones. Any handler may pause or resume the
 * actor. With STOPPER, a third thread stops it. Each statement or atomic block is one sequentially
 * consistent operation of the C. In every interleaving the actor is scheduled at most once, it
 * handles no ordinary message while paused, and no urgent message or stop is left unseen.
 *
 * With REUSE, the actor ends and its slot gets another, while a slow sender is the first to use the
 * urgent inbox. A message that it pushes must still be taken.
 *
 * Each NO_... takes out a step that the protocol needs, and the check must then fail. */

#define ORDINARY 0
#define URGENT 1

byte stacked[2];
bool scheduled[2], poked[2];
bool alerted, paused, stopping, ended;
byte runnable, pending, urgent_count;

inline wake() { atomic { runnable++; assert(runnable == 1) } }

inline poke(inbox) {
    atomic { was = scheduled[inbox]; scheduled[inbox] = true; poked[inbox] = true };
    if :: !was -> wake() :: else fi
}

inline push(inbox) { atomic { was = scheduled[inbox]; scheduled[inbox] = true; stacked[inbox]++ } }

inline take(inbox, into) { atomic { into = stacked[inbox]; stacked[inbox] = 0; poked[inbox] = false } }

inline handle() { if :: paused = true; alerted = true :: paused = false :: skip fi }

#ifdef REUSE
bool unused = true, closed, is_first_life = true;

proctype slow_sender() {
    bool was;
    atomic { if :: unused -> unused = false; scheduled[URGENT] = true :: else fi };
#ifndef NO_LOOK_AT_STAGE
    if :: !is_first_life -> goto gone :: else fi;
#endif
    atomic { if :: closed -> goto gone :: else -> push(URGENT) fi };
    alerted = true;
    if :: !was -> wake() :: else -> poke(ORDINARY) fi;
gone:
    skip
}

proctype end_and_spawn() {
    bool was, reopens;
    is_first_life = false;
    if :: !unused -> atomic { stacked[URGENT] = 0; closed = true } :: else fi;
    alerted = false;
    reopens = !unused;
    if :: reopens -> atomic { closed = false; stacked[URGENT] = 0 } :: else fi;
    atomic { scheduled[ORDINARY] = false; poked[ORDINARY] = false };
#ifndef NO_LOOK_AFTER_OPENING
    if :: reopens && stacked[URGENT] -> poke(ORDINARY) :: else fi
#endif
}
#endif

init {
#ifdef REUSE
    atomic { scheduled[ORDINARY] = true; run actor(); run slow_sender(); run end_and_spawn() };
#else
    atomic { scheduled[URGENT] = true; run actor(); run sender(); run urgent_sender();
#ifdef STOPPER
        run stopper()
#endif
    };
#endif
    timeout;
    assert(ended == stopping);
    assert(ended || stacked[URGENT] + urgent_count == 0);
    assert(ended || paused || stacked[ORDINARY] + pending == 0)
}

proctype sender() {
    bool was;
    byte sent;
    for (sent : 1 .. 2) {
        push(ORDINARY);
        if :: !was -> wake() :: else fi
    }
}

proctype urgent_sender() {
    bool was;
    byte sent;
    for (sent : 1 .. 2) {
        push(URGENT);
#ifndef NO_ALERT
        alerted = true;
#endif
        if
        :: !was -> wake()
        :: else ->
#ifdef NO_POKE_OF_INBOX
            skip
#else
            poke(ORDINARY)
#endif
        fi
    }
}

proctype stopper() {
    bool was;
    stopping = true;
    alerted = true;
    poke(ORDINARY);
#ifndef NO_POKE_OF_PAUSED
    if :: paused -> poke(URGENT) :: else fi
#endif
}

proctype actor() {
idle:
    runnable > 0;
next:
    if :: alerted -> goto attend :: else fi;
ordinary:
    if
    :: pending > 0 -> assert(!paused); pending--; handle()
    :: else ->
        atomic {
            if
            :: !stacked[ORDINARY] && !poked[ORDINARY] -> scheduled[ORDINARY] = false; runnable--; goto idle
            :: else
            fi
        };
        take(ORDINARY, pending)
    fi;
    goto next;
attend:
    if :: stopping -> goto finish :: else fi;
    if :: alerted -> alerted = false; goto attend :: else fi;
    if :: urgent_count == 0 -> take(URGENT, urgent_count) :: else fi;
    if :: urgent_count > 0 -> urgent_count--; handle(); goto attend :: else fi;
    if :: !paused -> goto ordinary :: else fi;
#ifndef NO_SECOND_LOOK_AT_STOP
    if :: stopping -> goto finish :: else fi;
#endif
    alerted = true;
    atomic {
        if
        :: !stacked[URGENT] && !poked[URGENT] -> scheduled[URGENT] = false; runnable--; goto idle
        :: else
        fi
    };
    goto attend;
finish:
    ended = true
}
