/* A model of how a parallel loop's portions are claimed (parallel.c).
 *
 * A caller runs two loops over one range, and helpers come at any time, however late. Each statement
 * or atomic block is one sequentially consistent operation of the C. In every interleaving each
 * portion is run once, and only while its own loop lasts.
 *
 * Each NO_... takes out one step that the protocol needs, and the check must then fail. */

#define LOOPS 2
#define PORTIONS 2
#define HELPERS 2

byte post;                /* The open loop's number, or 0. */
byte number, taken, open; /* The range's state: one word. */

byte current, done; /* For the assertions only. */

inline run_range() {
    do
    :: atomic { seen_number = number; seen_taken = taken; seen_open = open };
#ifndef NO_LOOK_AT_POST
        if
        :: seen_number != mine && post != mine -> break
        :: else
        fi;
#endif
        if
        :: seen_number == mine && seen_taken == PORTIONS -> break
        :: else
        fi;
        if
        :: atomic {
                number == seen_number && taken == seen_taken && open == seen_open ->
                taken = (number == mine -> taken + 1 : 1);
                open = (number == mine -> open + 1 - held : 1);
                number = mine;
                held = 1
            };
            atomic { assert(current == mine); done++ }
        :: number != seen_number || taken != seen_taken || open != seen_open
        fi
    od;
    atomic { open = open - held; held = 0 }
}

active [HELPERS] proctype helper() {
    byte mine, held, seen_number, seen_taken, seen_open;
    do
    :: atomic { post != 0 && post != mine -> mine = post };
        run_range();
        atomic { post = (post == mine -> 0 : post) }
    od
}

active proctype caller() {
    byte mine, held, seen_number, seen_taken, seen_open;
    for (mine : 1 .. LOOPS) {
        atomic { current = mine; done = 0; post = mine };
        run_range();
        post = 0;
#ifndef NO_WAIT_FOR_CLAIMS
        open == 0;
#endif
        atomic { assert(done == PORTIONS); current = 0 }
    }
}
