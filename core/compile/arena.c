#include "compile/arena.h"

#include "tensor/dtype.h"

#define UNPLACED SIZE_MAX
/* Sums of sizes stop here, far above what can be allocated and far below overflow. */
#define HOPELESS ((size_t)1 << 62)

/* How many of the items placed last are tried as a centre. */
#define CENTRES_TRIED 64
/* In a smaller arena no tensor is shared among workers, and a larger one is not in their caches. */
#define LEAST_CENTRED_BYTES ((size_t)64 << 10)
#define MOST_CENTRED_BYTES ((size_t)32 << 20)
/* Centring may enlarge an arena by one part in so many. */
#define CENTRING_PARTS 8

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

/* An offset for the item at `rank` in the order, with its middle at that of a larger one; or
 * UNPLACED.
 *
 * Workers each take the same part of every tensor. So where tensors share a centre, memory mostly
 * stays with the worker that has it in cache, and with two workers all of it does. */
static size_t shared_centre(const trp_arena_plan *plan, const trp_arena_spot *spots, size_t rank)
{
    const trp_arena_item *item = &plan->items[spots[rank].order];
    const size_t size = spots[spots[rank].order].size;
    for (size_t back = 1; back <= TRP_MIN(rank, CENTRES_TRIED); back++) {
        const int32_t other = spots[rank - back].order;
        const size_t offset = spots[other].offset +
                              (spots[other].size - size) / (2 * TRP_CACHE_LINE) * TRP_CACHE_LINE;
        if (!plan->items[other].alone && lowest_gap(item, spots, size, offset) == offset)
            return offset;
    }
    return UNPLACED;
}

/* Places the items that are not alone, largest first, from `floor` up. Returns where they end.
 * Given `room`, an item shares a centre, or else takes fresh memory below that, if it can. */
static size_t place(const trp_arena_plan *plan, trp_arena_spot *spots, size_t floor, size_t room)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!plan->items[i].alone)
            spots[i].offset = UNPLACED;
    size_t end = floor;
    for (size_t i = 0; i < plan->count; i++) {
        const trp_arena_item *item = &plan->items[spots[i].order];
        trp_arena_spot *spot = &spots[spots[i].order];
        if (room && spot->offset == UNPLACED)
            spot->offset = shared_centre(plan, spots, i);
        if (spot->offset == UNPLACED)
            spot->offset =
                end + spot->size < room ? end : lowest_gap(item, spots, spot->size, floor);
        end = TRP_MAX(end, spot->offset + spot->size);
    }
    return end;
}

static size_t solve(const trp_arena_plan *plan, const int64_t *slots, bool has_spare,
                    trp_arena_spot *spots)
{
    size_t shared_from = 0;
    for (size_t i = 0; i < plan->count; i++) {
        const trp_arena_item *item = &plan->items[i];
        size_t size = size_of(item, slots, has_spare);
        spots[i] = (trp_arena_spot){shared_from, size, (int32_t)i};
        if (item->alone)
            shared_from = TRP_MIN(shared_from + size, HOPELESS);
    }
    sort_by_size(spots, plan->count);

    const size_t packed = place(plan, spots, shared_from, 0);
    if (has_spare || packed < LEAST_CENTRED_BYTES || packed > MOST_CENTRED_BYTES)
        return packed;
    const size_t room = packed + packed / CENTRING_PARTS;
    const size_t centred = place(plan, spots, shared_from, room);
    return centred <= room ? centred : place(plan, spots, shared_from, 0);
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
