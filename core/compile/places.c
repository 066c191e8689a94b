/* Where each storage lives, for how long, and with which others it can share memory. */
#include "compile/schedule.h"

/* Past this many tensors alive at once, more get memory of their own: pairs would be too many. */
#define MAX_ALIVE 128
/* Elements too few to be worth saving when their branch is not taken. */
#define SMALL_TENSOR 16384

static int32_t add_place(trp_scheduler *scheduler, trp_place place)
{
    TRP_PUSH(scheduler->kept, scheduler->plan->places, place);
    return (int32_t)scheduler->plan->places.count - 1;
}

static trp_lifetime *lifetime_of(const trp_scheduler *scheduler, const trp_storage *storage)
{
    int32_t number = scheduler->lifetime_of[storage->id];
    return number ? &scheduler->lifetimes.items[number - 1] : NULL;
}

static bool is_late(trp_sym a)
{
    return trp_sym_is_late(trp_sym_simplify(a));
}

bool trp_is_placed_late(const trp_storage *storage)
{
    int64_t count;
    if (trp_sym_constant(storage->count, &count) && count <= SMALL_TENSOR)
        return false;
    for (const trp_block *block = storage->block; block && block->owner; block = block->parent)
        if (block->owner->kind == TRP_NODE_IF)
            return true;
    return is_late(storage->count);
}

static bool has_own_block(const trp_storage *storage)
{
    return storage->destination || storage->grows;
}

static void begin_lifetime(trp_scheduler *scheduler, const trp_storage *storage)
{
    size_t now = scheduler->clock;
    trp_lifetime lifetime = {
        .place = storage->place,
        .storage = storage,
        .first = now,
        .outer_first = scheduler->path ? scheduler->fork_start : now,
        .path = scheduler->path,
        .is_late = trp_is_placed_late(storage),
    };
    TRP_PUSH(scheduler->scratch, scheduler->lifetimes, lifetime);
    scheduler->lifetime_of[storage->id] = (int32_t)scheduler->lifetimes.count;
}

static void give_place(trp_scheduler *scheduler, trp_storage *storage)
{
    trp_plan *plan = scheduler->plan;
    trp_place place = {TRP_PLACE_FORWARDED};
    if (storage->kind == TRP_STORAGE_CONSTANT && storage->on_device)
        place = (trp_place){TRP_PLACE_CONSTANT,
                            .address = trp_weight_upload(storage->weight, plan->device)};
    else if (storage->kind == TRP_STORAGE_CONSTANT)
        place = (trp_place){TRP_PLACE_CONSTANT, .address = trp_weight_keep(storage->weight)};
    else if (storage->kind == TRP_STORAGE_INPUT)
        place = (trp_place){TRP_PLACE_INPUT, (int32_t)storage->input};
    else if (storage->is_in_state)
        place = (trp_place){TRP_PLACE_STATE,
                            (int32_t)(storage->destination->pair - plan->pairing->pairs)};
    else if (storage->kind == TRP_STORAGE_COMPUTED && has_own_block(storage))
        place = (trp_place){TRP_PLACE_BLOCK, plan->block_count++};
    else if (storage->kind == TRP_STORAGE_COMPUTED && trp_is_placed_late(storage))
        place.kind = TRP_PLACE_BLOCK;
    else if (storage->kind == TRP_STORAGE_COMPUTED)
        place.kind = storage->on_device ? TRP_PLACE_DEVICE_ARENA : TRP_PLACE_ARENA;
    place.on_device = storage->on_device;
    storage->place = add_place(scheduler, place);

    if (place.kind == TRP_PLACE_INPUT)
        TRP_PUSH(scheduler->kept, plan->input_places, storage->place);
    else if (place.kind != TRP_PLACE_CONSTANT && !has_own_block(storage))
        begin_lifetime(scheduler, storage);
}

int32_t trp_place_of(trp_scheduler *scheduler, trp_storage *storage)
{
    if (storage->place < 0)
        give_place(scheduler, storage);
    trp_lifetime *lifetime = lifetime_of(scheduler, storage);
    if (lifetime) {
        lifetime->last = lifetime->outer_last = scheduler->clock;
        if (scheduler->path && lifetime->first >= scheduler->fork_start &&
            lifetime->path != scheduler->path)
            lifetime->path = NULL;
        TRP_PUSH(scheduler->scratch, scheduler->touched, storage);
    }
    return storage->place;
}

void trp_place_carried(trp_scheduler *scheduler, trp_storage *storage)
{
    int32_t place = trp_place_of(scheduler, storage);
    scheduler->plan->places.items[place].index = scheduler->plan->block_count;
    scheduler->plan->block_count += 2;
}

trp_access trp_access_to(trp_scheduler *scheduler, const trp_use *use, trp_shape_program *late)
{
    trp_storage *storage = use->storage;
    trp_access access = {
        .element_size = (int32_t)trp_dtype_size(storage->dtype),
        .offset_slot = TRP_NO_SLOT,
        .dims = TRP_NO_SLOT,
        .strides = TRP_NO_SLOT,
        .block_count = TRP_NO_SLOT,
    };
    if (!trp_sym_constant(use->offset, &access.offset))
        access.offset_slot = trp_slot_of(scheduler, use->offset, late);
    if (storage->kind == TRP_STORAGE_SYMBOLS) {
        int32_t first =
            trp_slots_of(scheduler, storage->elements, (size_t)storage->count.value, late);
        access.place = add_place(scheduler, (trp_place){TRP_PLACE_SLOTS, first});
        return access;
    }
    access.place = trp_place_of(scheduler, storage);
    if (trp_use_writes(use) && scheduler->plan->places.items[access.place].kind == TRP_PLACE_BLOCK)
        access.block_count = trp_slot_of(scheduler, storage->count, late);
    return access;
}

static bool is_decided_by_sizes(const trp_scheduler *scheduler, const trp_use *use)
{
    const trp_storage *storage = use->storage;
    if (is_late(use->offset))
        return false;
    if (storage->kind != TRP_STORAGE_SYMBOLS)
        return storage->kind == TRP_STORAGE_CONSTANT ||
               (storage->place >= 0 &&
                scheduler->plan->places.items[storage->place].kind == TRP_PLACE_MEMO);
    for (int64_t i = 0; i < storage->count.value; i++)
        if (is_late(storage->elements[i]))
            return false;
    return true;
}

static void note_value(void *context, const trp_variable *variable)
{
    *(bool *)context |= ((const trp_binder *)variable->origin)->reads != TRP_BIND_DIM;
}

/* A list of indices. Masks, and lists as long as an input's value says, can be too large to keep
 * for every set of sizes and outside the memory limit. */
static bool is_index_list(const trp_use *use)
{
    const trp_storage *storage = use->storage;
    int long_axes = 0;
    for (int axis = 0; axis < use->rank; axis++)
        long_axes += !trp_sym_is(use->dims[axis], 1);
    bool from_value = false;
    trp_sym_each_variable(trp_sym_simplify(storage->count), note_value, &from_value);
    return long_axes <= 1 && !from_value && trp_dtype_is_integer(storage->dtype) &&
           !has_own_block(storage) && storage->writers.count == 1;
}

bool trp_try_memoise(trp_scheduler *scheduler, const trp_node *node)
{
    if (trp_has_own_memory(node->device))
        return false;
    TRP_EACH (use, node->uses)
        if (trp_use_writes(use) ? !is_index_list(use) : !is_decided_by_sizes(scheduler, use))
            return false;
    if (node->primitive == TRP_PRIM_CUSTOM || trp_has_late_sizes(node))
        return false;
    TRP_EACH (use, node->uses) {
        if (!trp_use_writes(use))
            continue;
        int32_t count = trp_slot_of(scheduler, use->storage->count, NULL);
        use->storage->place = add_place(scheduler, (trp_place){TRP_PLACE_MEMO, count});
    }
    return true;
}

bool trp_is_last_use(const trp_scheduler *scheduler, const trp_node *node, const trp_use *use)
{
    const trp_storage *storage = use->storage;
    if (storage->kind != TRP_STORAGE_COMPUTED || storage->block != scheduler->home ||
        storage->aliased || trp_use_writes(use))
        return false;
    /* A reader in another path may come later. */
    return storage->readers.items[storage->readers.count - 1] == node &&
           (!scheduler->path || storage->readers.count == 1);
}

static bool can_overwrite(const trp_scheduler *scheduler, const trp_node *node, const trp_use *load,
                          const trp_use *store)
{
    const trp_lifetime *lifetime = lifetime_of(scheduler, load->storage);
    if (!lifetime || !trp_is_last_use(scheduler, node, load) ||
        (scheduler->path && lifetime->path != scheduler->path) || lifetime->is_late ||
        trp_dtype_size(load->storage->dtype) != trp_dtype_size(store->storage->dtype) ||
        !trp_sym_same(load->storage->count, store->storage->count))
        return false;
    TRP_EACH (use, node->uses)
        if (use->storage == load->storage &&
            ((use->flags ^ store->flags) & TRP_OPERAND_PER_ROW || !trp_same_view(use, store)))
            return false;
    return true;
}

void trp_try_in_place(trp_scheduler *scheduler, const trp_node *node)
{
    const trp_use *store = trp_only_store(node);
    if (node->primitive != TRP_PRIM_AREA || !store || store->storage->writers.count != 1 ||
        store->storage->place >= 0 || has_own_block(store->storage))
        return;
    TRP_EACH (load, node->uses) {
        if (can_overwrite(scheduler, node, load, store)) {
            store->storage->place = load->storage->place;
            scheduler->lifetime_of[store->storage->id] = scheduler->lifetime_of[load->storage->id];
            return;
        }
    }
}

void trp_outlive(trp_scheduler *scheduler, size_t touched_from, size_t start, bool is_fork)
{
    for (size_t i = touched_from; i < scheduler->touched.count; i++) {
        trp_lifetime *lifetime = lifetime_of(scheduler, scheduler->touched.items[i]);
        if (lifetime->first < start)
            lifetime->last = scheduler->clock;
        if (lifetime->first < start || is_fork)
            lifetime->outer_last = scheduler->clock;
    }
}

/* Whether two blocks lie in different branches of one If. */
static bool are_exclusive(const trp_block *a, const trp_block *b)
{
    while (a->depth > b->depth)
        a = a->parent;
    while (b->depth > a->depth)
        b = b->parent;
    while (a->parent != b->parent) {
        a = a->parent;
        b = b->parent;
    }
    return a != b && a->owner == b->owner;
}

/* Of two lifetimes whose outer spans overlap. */
static bool conflict(const trp_lifetime *earlier, const trp_lifetime *later)
{
    if (earlier->path && earlier->path == later->path)
        return earlier->last >= later->first;
    return !are_exclusive(earlier->storage->block, later->storage->block);
}

static void extend_forwarded(trp_scheduler *scheduler)
{
    for (size_t i = scheduler->forwardings.count; i-- > 0;) {
        trp_lifetime *from = lifetime_of(scheduler, scheduler->forwardings.items[i].from);
        const trp_lifetime *to = lifetime_of(scheduler, scheduler->forwardings.items[i].to);
        if (from) {
            from->last = TRP_MAX(from->last, to->outer_last);
            from->outer_last = TRP_MAX(from->outer_last, to->outer_last);
        }
    }
}

typedef TRP_LIST(const trp_lifetime *) lifetime_list;

static void add_arena_item(trp_scheduler *scheduler, const trp_lifetime *lifetime,
                           lifetime_list *alive)
{
    trp_plan *plan = scheduler->plan;
    trp_arena_plan *arena = lifetime->storage->on_device ? &plan->device_arena : &plan->arena;
    int32_t index = plan->places.items[lifetime->place].index = (int32_t)arena->count;
    trp_arena_item item = {
        .count = trp_slot_of(scheduler, lifetime->storage->count, NULL),
        .element_size = (int32_t)trp_dtype_size(lifetime->storage->dtype),
        .first = lifetime->first,
        .last = lifetime->last,
    };
    size_t count = 0;
    TRP_EACH (other, *alive)
        if ((*other)->outer_last >= lifetime->outer_first)
            alive->items[count++] = *other;
    alive->count = count;

    item.alone = count >= MAX_ALIVE;
    for (size_t i = 0; !item.alone && i < count; i++) {
        if (!conflict(alive->items[i], lifetime))
            continue;
        int32_t other = plan->places.items[alive->items[i]->place].index;
        TRP_PUSH(scheduler->kept, item.conflicts, other);
        TRP_PUSH(scheduler->kept, arena->items[other].conflicts, index);
    }
    if (!item.alone)
        TRP_PUSH(scheduler->scratch, *alive, lifetime);
    TRP_PUSH(scheduler->kept, *arena, item);
}

/* Tensors whose size depends on data take turns in a few growing blocks. */
static void share_block(trp_scheduler *scheduler, const trp_lifetime *lifetime,
                        lifetime_list *holders)
{
    trp_place *places = scheduler->plan->places.items;
    TRP_EACH (holder, *holders) {
        if ((*holder)->outer_last < lifetime->outer_first) {
            places[lifetime->place].index = places[(*holder)->place].index;
            *holder = lifetime;
            return;
        }
    }
    places[lifetime->place].index = scheduler->plan->block_count++;
    if (holders->count < MAX_ALIVE)
        TRP_PUSH(scheduler->scratch, *holders, lifetime);
}

void trp_finish_places(trp_scheduler *scheduler)
{
    extend_forwarded(scheduler);
    lifetime_list alive[2] = {0}, holders[2] = {0}; /* On the host, and on the device. */
    TRP_EACH (lifetime, scheduler->lifetimes) {
        if (lifetime->storage->kind != TRP_STORAGE_COMPUTED)
            continue;
        if (lifetime->is_late)
            share_block(scheduler, lifetime, &holders[lifetime->storage->on_device]);
        else
            add_arena_item(scheduler, lifetime, &alive[lifetime->storage->on_device]);
    }
}
