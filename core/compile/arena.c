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

static bool goes_before(const trp_arena_extent *extents, int32_t a, int32_t b)
{
    return extents[a].size != extents[b].size ? extents[a].size > extents[b].size : a < b;
}

/* Shell sort, largest first: qsort may call malloc. */
static void sort_by_size(trp_arena_extent *extents, size_t count)
{
    size_t gap = 1;
    while (gap < count / 3)
        gap = gap * 3 + 1;
    for (; gap > 0; gap /= 3) {
        for (size_t i = gap; i < count; i++) {
            int32_t item = extents[i].order;
            size_t at = i;
            for (; at >= gap && goes_before(extents, item, extents[at - gap].order); at -= gap)
                extents[at].order = extents[at - gap].order;
            extents[at].order = item;
        }
    }
}

/* The lowest offset from `floor` up that is clear of the item's placed conflicts. */
static size_t lowest_gap(const trp_arena_item *item, const trp_arena_extent *extents, size_t size,
                         size_t floor)
{
    size_t offset = floor;
    for (bool moved = true; moved && offset < HOPELESS;) {
        moved = false;
        TRP_EACH (other, item->conflicts) {
            const trp_arena_extent *extent = &extents[*other];
            if (extent->offset < offset + size && offset < extent->offset + extent->size) {
                offset = extent->offset + extent->size;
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
static size_t shared_centre(const trp_arena_plan *plan, const trp_arena_extent *extents,
                            size_t rank)
{
    const trp_arena_item *item = &plan->items[extents[rank].order];
    const size_t size = extents[extents[rank].order].size;
    for (size_t back = 1; back <= TRP_MIN(rank, CENTRES_TRIED); back++) {
        const int32_t other = extents[rank - back].order;
        const size_t offset = extents[other].offset +
                              (extents[other].size - size) / (2 * TRP_CACHE_LINE) * TRP_CACHE_LINE;
        if (!plan->items[other].alone && lowest_gap(item, extents, size, offset) == offset)
            return offset;
    }
    return UNPLACED;
}

/* Places the items that are not alone, largest first, from `floor` up. Returns where they end.
 * Given `room`, an item shares a centre, or else takes fresh memory below that, if it can. */
static size_t place(const trp_arena_plan *plan, trp_arena_extent *extents, size_t floor,
                    size_t room)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!plan->items[i].alone)
            extents[i].offset = UNPLACED;
    size_t end = floor;
    for (size_t i = 0; i < plan->count; i++) {
        const trp_arena_item *item = &plan->items[extents[i].order];
        trp_arena_extent *extent = &extents[extents[i].order];
        if (room && extent->offset == UNPLACED)
            extent->offset = shared_centre(plan, extents, i);
        if (extent->offset == UNPLACED)
            extent->offset =
                end + extent->size < room ? end : lowest_gap(item, extents, extent->size, floor);
        end = TRP_MAX(end, extent->offset + extent->size);
    }
    return end;
}

/* Where the extents end, if each has the room that it would be given now; else UNPLACED. */
static size_t end_if_fitting(const trp_arena_plan *plan, const int64_t *slots,
                             const trp_arena_extent *extents)
{
    size_t end = 0;
    for (size_t i = 0; i < plan->count; i++) {
        if (extents[i].size != size_of(&plan->items[i], slots, true))
            return UNPLACED;
        end = TRP_MAX(end, extents[i].offset + extents[i].size);
    }
    return end;
}

size_t trp_arena_solve(const trp_arena_plan *plan, const int64_t *slots, trp_arena_layout layout,
                       trp_arena_extent *extents)
{
    const bool has_spare = layout == TRP_ARENA_GROWING;
    const size_t end = has_spare ? end_if_fitting(plan, slots, extents) : UNPLACED;
    if (end != UNPLACED)
        return end;
    size_t shared_from = 0;
    for (size_t i = 0; i < plan->count; i++) {
        const trp_arena_item *item = &plan->items[i];
        size_t size = size_of(item, slots, has_spare);
        extents[i] = (trp_arena_extent){shared_from, size, (int32_t)i};
        if (item->alone)
            shared_from = TRP_MIN(shared_from + size, HOPELESS);
    }
    sort_by_size(extents, plan->count);

    const size_t packed = place(plan, extents, shared_from, 0);
    if (layout != TRP_ARENA_CENTRED || packed < LEAST_CENTRED_BYTES || packed > MOST_CENTRED_BYTES)
        return packed;
    const size_t room = packed + packed / CENTRING_PARTS;
    const size_t centred = place(plan, extents, shared_from, room);
    return centred <= room ? centred : place(plan, extents, shared_from, 0);
}

size_t trp_arena_floor(trp_region *region, const trp_arena_plan *plan,
                       const trp_arena_extent *extents)
{
    size_t steps = 0;
    TRP_EACH (item, *plan)
        steps = TRP_MAX(steps, item->last + 2);
    size_t *changes = TRP_NEW_ARRAY(region, size_t, steps);
    for (size_t i = 0; i < plan->count; i++) {
        changes[plan->items[i].first] += extents[i].size;
        changes[plan->items[i].last + 1] -= extents[i].size;
    }
    size_t alive = 0, most = 0;
    for (size_t step = 0; step < steps; step++) {
        alive += changes[step];
        most = TRP_MAX(most, alive);
    }
    return most;
}
