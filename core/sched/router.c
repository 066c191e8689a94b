/* Routers. One only picks an address, so a routed message makes no extra hop, and its sender meets
 * the receiver's own capacity and hears of its end. */
#include "base/heap.h"
#include "sched/scheduler.h"

#include <string.h>
#include <troupe/service.h>

/* More than any mailbox holds. */
#define RESTART_COST (UINT64_C(1) << 32)

struct trp_router {
    trp_runtime *runtime;
    trp_routing routing;
    atomic_size_t turn;
    size_t count;
    trp_actor actors[];
};

trp_status trp_router_create(trp_runtime *runtime, trp_routing routing, const trp_actor *actors,
                             size_t count, trp_router **out)
{
    *out = NULL;
    if (!actors || !count || count > UINT32_MAX || (unsigned)routing > TRP_BY_KEY)
        return TRP_ERR_ARGUMENT;
    trp_status status = trp_check_usable(runtime, NULL);
    if (status != TRP_OK)
        return status;
    trp_router *router =
        trp_calloc(trp_runtime_heap(runtime), 1, sizeof *router + count * sizeof *actors);
    if (!router)
        return TRP_ERR_NOMEM;
    *router = (trp_router){runtime, routing, .count = count};
    memcpy(router->actors, actors, count * sizeof *actors);
    trp_runtime_retain(runtime);
    *out = router;
    return TRP_OK;
}

void trp_router_destroy(trp_router *router)
{
    if (!router || trp_runtime_is_forked(router->runtime))
        return;
    trp_runtime *runtime = router->runtime;
    trp_free(trp_runtime_heap(runtime), router);
    trp_runtime_release(runtime);
}

/* Each bit of the result depends on all of `bits`. */
static uint64_t mix(uint64_t bits)
{
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return bits;
}

/* By key this is rendezvous hashing: when an actor stops, only its own keys move. */
static uint64_t cost_of(const trp_router *router, size_t index, uint64_t key)
{
    if (router->routing == TRP_BY_KEY)
        return mix(mix(key) + index) | 1;
    if (router->routing == TRP_ROUND_ROBIN)
        return 0;
    trp_actor actor = router->actors[index];
    return trp_mailbox_depth(router->runtime, actor) +
           (trp_awaits_restart(router->runtime, actor) ? RESTART_COST : 0);
}

trp_actor trp_route(trp_router *router, uint64_t key)
{
    /* Ties are broken in turn. */
    size_t first = router->routing == TRP_BY_KEY ? 0 : atomic_fetch_add(&router->turn, 1);
    trp_actor best = 0;
    uint64_t least = UINT64_MAX;
    for (size_t step = 0; step < router->count && least > 0; step++) {
        size_t index = (first + step) % router->count;
        if (trp_is_alive(router->runtime, router->actors[index])) {
            uint64_t cost = cost_of(router, index, key);
            if (!best || cost < least) {
                best = router->actors[index];
                least = cost;
            }
        }
        /* One that has stopped or is down uses up its turn, or the next actor would get two. */
        if (router->routing != TRP_BY_KEY && least >= RESTART_COST)
            atomic_fetch_add(&router->turn, 1);
    }
    return best;
}
