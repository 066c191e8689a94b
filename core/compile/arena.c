#include "compile/arena.h"

#include "tensor/dtype.h"

#define UNPLACED SIZE_MAX
/* Sums of sizes stop here, far above what can be allocated and far below overflow. */
#define HOPELESS ((size_t)1 << 62)

static bool goes_before(const trp_arena_spot *spots, int32_t a, int32_t b)
{
    return spots[a].size != spots[b].size ? spots[a].size > spots[b].size : a < b;
}

/* Shell sort, largest first: qsort may call malloc. */
static void sort_by_size(trp_arena_spot *spots, size_t count)
{
    size_t gap = 1;
    while (gap < count / 3)
        gap = gap * 3 + 1;
    for (; gap > 0; gap /= 3) {
        for (size_t i = gap; i < count; i++) {
            int32_t item = spots[i].order;
            size_t at = i;
            for (; at >= gap && goes_before(spots, item, spots[at - gap].order); at -= gap)
                spots[at].order = spots[at - gap].order;
            spots[at].order = item;
        }
    }
}

/* The lowest offset from `floor` up that is clear of the item's placed conflicts. */
static size_t lowest_gap(const trp_arena_item *item, const trp_arena_spot *spots, size_t size,
                         size_t floor)
{
    size_t offset = floor;
    for (bool moved = true; moved && offset < HOPELESS;) {
        moved = false;
        TRP_EACH (other, item->conflicts) {
            const trp_arena_spot *spot = &spots[*other];
            if (spot->offset < offset + size && offset < spot->offset + spot->size) {
                offset = spot->offset + spot->size;
                moved = true;
            }
        }
    }
    return offset;
}

static size_t size_of(const trp_arena_item *item, const int64_t *slots, bool has_spare)
{
    int64_t count = TRP_MIN(TRP_MAX(slots[item->count], 0), TRP_MAX_TENSOR_BYTES);
    size_t size = trp_align_up((size_t)(count * item->element_size), TRP_CACHE_LINE);
    /* Up to an eighth more. */
    return has_spare && size ? trp_align_up(size, (size_t)1 << (60 - __builtin_clzll(size))) : size;
}

static size_t solve(const trp_arena_plan *plan, const int64_t *slots, bool has_spare,
                    trp_arena_spot *spots)
{
    size_t shared_from = 0;
    for (size_t i = 0; i < plan->count; i++) {
        const trp_arena_item *item = &plan->items[i];
        size_t size = size_of(item, slots, has_spare);
        spots[i] = (trp_arena_spot){item->alone ? shared_from : UNPLACED, size, (int32_t)i};
        if (item->alone)
            shared_from = TRP_MIN(shared_from + size, HOPELESS);
    }
    sort_by_size(spots, plan->count);

    size_t total = shared_from;
    for (size_t i = 0; i < plan->count; i++) {
        const trp_arena_item *item = &plan->items[spots[i].order];
        trp_arena_spot *spot = &spots[spots[i].order];
        if (!item->alone)
            spot->offset = lowest_gap(item, spots, spot->size, shared_from);
        total = TRP_MAX(total, spot->offset + spot->size);
    }
    return total;
}

size_t trp_arena_solve(const trp_arena_plan *plan, const int64_t *slots, trp_arena_spot *spots)
{
    return solve(plan, slots, false, spots);
}

size_t trp_arena_refit(const trp_arena_plan *plan, const int64_t *slots, trp_arena_spot *spots)
{
    size_t total = 0;
    for (size_t i = 0; i < plan->count; i++) {
        if (spots[i].size != size_of(&plan->items[i], slots, true))
            return solve(plan, slots, true, spots);
        total = TRP_MAX(total, spots[i].offset + spots[i].size);
    }
    return total;
}

size_t trp_arena_floor(trp_region *region, const trp_arena_plan *plan, const trp_arena_spot *spots)
{
    size_t steps = 0;
    TRP_EACH (item, *plan)
        steps = TRP_MAX(steps, item->last + 2);
    size_t *changes = TRP_NEW_ARRAY(region, size_t, steps);
    for (size_t i = 0; i < plan->count; i++) {
        changes[plan->items[i].first] += spots[i].size;
        changes[plan->items[i].last + 1] -= spots[i].size;
    }
    size_t alive = 0, most = 0;
    for (size_t step = 0; step < steps; step++) {
        alive += changes[step];
        most = TRP_MAX(most, alive);
    }
    return most;
}
