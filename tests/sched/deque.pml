/* A model of a worker's deque (queue.h and queue.c).
 *
 * The owner pushes tasks, and pops them in one step or in two halves, while thieves steal. Each
 * statement or atomic block is one sequentially consistent operation of the C. In every interleaving
 * each task is taken once or is still in the deque.
 *
 * Each NO_... takes out a step that the protocol needs, and the check must then fail. */

#define TASKS 3
#define THIEVES 2

bool cells[TASKS + 1];
byte oldest, end;
bool has_thief;

byte untaken; /* For the assertions only. */

inline count_if(took) { if :: took -> assert(untaken > 0); untaken-- :: else fi }

inline exchange(cell, took) { atomic { took = cells[cell]; cells[cell] = false; count_if(took) } }

active proctype owner() {
    byte pushed, newest;
    bool took, is_contended;
    do
    :: pushed < TASKS -> atomic { cells[end] = true; pushed++; untaken++ }; end++
    :: end > oldest ->
        exchange(end - 1, took);
        if :: took -> end-- :: else fi
    :: end > oldest -> end--; end++ /* A pop that is cancelled. */
    :: end > oldest ->
#ifdef NO_FENCE
        is_contended = has_thief;
        end--;
#else
        end--;
        is_contended = has_thief;
#endif
        if
        :: is_contended -> exchange(end, took)
        :: else -> took = cells[end]; atomic { cells[end] = false; count_if(took) }
        fi;
        if :: !took -> end++ :: else fi
    :: break
    od
}

active [THIEVES] proctype thief() {
    byte at, limit;
    bool took;
    atomic { !has_thief -> has_thief = true };
    at = oldest;
#ifdef NO_LOOK_AT_END
    limit = TASKS;
#else
    limit = end;
#endif
    do
    :: at < limit -> exchange(at, took); if :: took -> at++ :: else -> break fi
    :: break
    od;
    oldest = at;
    has_thief = false
}

active proctype judge() {
    timeout -> assert(untaken == end - oldest && untaken == cells[0] + cells[1] + cells[2])
}
