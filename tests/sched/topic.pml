/* A model of publishing (topic.c).
 *
 * Two threads publish a payload each to two subscribers, whose mailboxes may be full. Each statement
 * or atomic block is one sequentially consistent operation of the C. In every interleaving all get
 * the payloads in one order, and each payload is released once, after its last use.
 *
 * Each NO_... takes out a step that the protocol needs, and the check must then fail. */

#define PUBLISHERS 2
#define SUBSCRIBERS 2

chan mailbox[SUBSCRIBERS] = [PUBLISHERS] of { byte };
bool locked;
byte references[PUBLISHERS];

byte releases[PUBLISHERS]; /* For the assertions only. */
bool came_second[PUBLISHERS];

inline drop(payload, count) {
    atomic {
        assert(!releases[payload]);
        references[payload] = references[payload] - count;
        releases[payload] = references[payload] == 0
    }
}

active [PUBLISHERS] proctype publisher() {
    byte to, unsent;
#ifndef NO_LOCK
    atomic { !locked -> locked = true };
#endif
    references[_pid] = SUBSCRIBERS + 1;
    for (to : 0 .. SUBSCRIBERS - 1) {
        if :: mailbox[to] ! _pid :: unsent++ fi
    }
    locked = false;
#ifdef NO_DROP_OF_UNSENT
    unsent = 0;
#endif
    drop(_pid, (unsent + 1))
}

active [SUBSCRIBERS] proctype subscriber() {
    byte payload;
    mailbox[_pid - PUBLISHERS] ? payload;
    drop(payload, 1);
    mailbox[_pid - PUBLISHERS] ? payload;
    atomic { came_second[payload] = true; assert(!came_second[1 - payload]) };
    drop(payload, 1)
}

active proctype judge() {
    timeout -> assert(releases[0] && releases[1])
}
