/* Offering launches to their devices, and recording the kernels that come back. */
#include "compile/schedule.h"

/* TRP_NO_SLOT if a launch's description already has them all. */
static int32_t slots_if_unknown(trp_scheduler *scheduler, const trp_sym *items, int count,
                                trp_shape_program *late)
{
    int64_t known[TRP_MAX_RANK];
    return trp_all_constant(items, count, known)
               ? TRP_NO_SLOT
               : trp_slots_of(scheduler, items, (size_t)count, late);
}

static bool reads_as_stored(const trp_use *read, const trp_node *before)
{
    TRP_EACH (stored, before->uses)
        if (stored->storage == read->storage && trp_use_writes(stored) && !trp_use_writes(read))
            return trp_same_view(stored, read);
    return false;
}

/* `before` is NULL for the first launch of a segment. */
static trp_plan_launch describe(trp_scheduler *scheduler, const trp_node *node,
                                const trp_node *before)
{
    trp_plan_launch described = {trp_describe_launch(scheduler->kept, node)};
    trp_operand *operands = (trp_operand *)described.launch.operands;
    for (size_t i = 0; i < node->uses.count; i++) {
        if (trp_is_last_use(scheduler, node, &node->uses.items[i]))
            operands[i].flags |= TRP_OPERAND_LAST_USE;
        if (before && reads_as_stored(&node->uses.items[i], before))
            operands[i].flags |= TRP_OPERAND_AS_STORED;
    }
    return described;
}

static void note_origins(trp_scheduler *scheduler, trp_kernel *kernel, const trp_node *node)
{
    TRP_EACH (origin, node->origins) {
        /* One node's primitives may have been merged in at different times. */
        bool listed = false;
        for (size_t i = kernel->nodes.count; i-- > 0 && kernel->nodes.count - i <= 16;)
            listed |= kernel->nodes.items[i] == (*origin)->name;
        if (!listed)
            TRP_PUSH(scheduler->kept, kernel->nodes, (*origin)->name);
    }
    if (node->fallback)
        kernel->fallback = trp_region_printf(scheduler->kept, "%s", node->fallback);
}

static const char *result_shape(trp_region *region, const trp_node *node)
{
    const trp_use *result = node->uses.items;
    while (!trp_use_writes(result))
        result++;
    return trp_sym_list_text(region, result->dims, (size_t)result->rank);
}

static trp_kernel *prepare(trp_scheduler *scheduler, const trp_node *first,
                           const trp_plan_launch *launches, size_t offered, uint64_t *out_unused)
{
    trp_plan *plan = scheduler->plan;
    trp_kernel *kernel = TRP_NEW(scheduler->kept, trp_kernel);
    kernel->device = first->device;
    kernel->is_queued = trp_has_own_memory(first->device);
    kernel->launches = launches;
    kernel->index = plan->kernels.count;
    kernel->origin = first->origins.count ? first->origins.items[0] : NULL;
    TRP_PUSH(scheduler->kept, plan->kernels, kernel);

    const trp_launch *offer[TRP_MAX_KERNEL_LAUNCHES];
    for (size_t i = 0; i < offered; i++)
        offer[i] = &launches[i].launch;
    trp_prepared prepared = {0};
    trp_error error = {.message = "the device gave no reason"};
    const trp_device *device = kernel->device;
    scheduler->graph->model_weights->packer = scheduler->graph->plan_weights->packer = device;
    trp_status status = device->table.prepare(device->state, offer, offered, &prepared, &error);
    scheduler->graph->model_weights->packer = scheduler->graph->plan_weights->packer = NULL;
    scheduler->graph->origin = kernel->origin;
    trp_raise_on_error(scheduler->scratch, status, &error);
    kernel->state = prepared.kernel;
    kernel->launch_count = TRP_MAX(prepared.launch_count, 1);
    if (prepared.launch_count < 1 || (size_t)prepared.launch_count > offered)
        trp_raise(scheduler->scratch, TRP_ERR_DEVICE, "device '%s' took %d of %zu launches",
                  device->table.name, prepared.launch_count, offered);
    scheduler->graph->origin = NULL;

    kernel->method = prepared.method;
    kernel->binding_size = prepared.binding_size;
    kernel->binding_offset = plan->binding_bytes;
    plan->binding_bytes += trp_align_up(prepared.binding_size, _Alignof(max_align_t));
    *out_unused = prepared.unused_operands;
    return kernel;
}

typedef struct dependence {
    trp_scheduler *scheduler;
    trp_kernel *kernel;
} dependence;

static void note_variable(void *context, const trp_variable *variable)
{
    const dependence *found = context;
    trp_binder *binder = variable->origin;
    if (!binder->bit && !variable->late) {
        binder->bit = (uint64_t)1 << found->scheduler->next_bit;
        found->scheduler->next_bit += found->scheduler->next_bit < 63;
    }
    found->kernel->variables |= binder->bit;
}

static void note_variables(dependence *found, const trp_sym *items, int count)
{
    for (int i = 0; i < count; i++)
        if (items[i].node)
            trp_sym_each_variable(trp_sym_simplify(items[i]), note_variable, found);
}

static void note_dependences(dependence found, const trp_node *node)
{
    note_variables(&found, node->dims, node->rank);
    if (node->window)
        note_variables(&found, node->window->pads, node->window->fixed.rank);
    TRP_EACH (use, node->uses) {
        note_variables(&found, use->dims, use->rank);
        note_variables(&found, use->strides, use->rank);
        if (found.kernel->launch_count > 1)
            note_variables(&found, &use->offset, 1);
    }
}

static void connect(trp_scheduler *scheduler, trp_kernel *kernel, trp_node *const *nodes,
                    uint64_t unused, trp_shape_program *late)
{
    TRP_LIST(trp_access) accesses = {0};
    for (int32_t i = 0; i < kernel->launch_count; i++) {
        const trp_node *node = nodes[i];
        trp_plan_launch *launch = (trp_plan_launch *)&kernel->launches[i];
        launch->area_dims = slots_if_unknown(scheduler, node->dims, node->rank, late);
        launch->pads = node->window ? slots_if_unknown(scheduler, node->window->pads,
                                                       node->window->fixed.rank, late)
                                    : TRP_NO_SLOT;
        kernel->resizes |= trp_has_late_sizes(node);
        TRP_EACH (use, node->uses) {
            trp_access access = {
                .place = -1, .offset_slot = TRP_NO_SLOT, .block_count = TRP_NO_SLOT};
            if (!(unused >> accesses.count & 1))
                access = trp_access_to(scheduler, use, late);
            else if (!trp_sym_constant(use->offset, &access.offset))
                access.offset_slot = trp_slot_of(scheduler, use->offset, late);
            if (node->in_place == TRP_COPIES_PAST && trp_use_writes(use))
                access.block_count = trp_slot_of(scheduler, use->storage->count, late);
            access.dims = slots_if_unknown(scheduler, use->dims, use->rank, late);
            access.strides = slots_if_unknown(scheduler, use->strides, use->rank, late);
            TRP_PUSH(scheduler->scratch, accesses, access);
            /* A plugin that merged launches may have compared their offsets. */
            kernel->resizes |= kernel->launch_count > 1 && trp_sym_is_late(use->offset);
        }
        note_origins(scheduler, kernel, node);
        note_dependences((dependence){scheduler, kernel}, node);
    }
    kernel->accesses = TRP_COPY(scheduler->kept, accesses.items, accesses.count);
    kernel->access_count = (int32_t)accesses.count;
    kernel->shape = result_shape(scheduler->kept, nodes[kernel->launch_count - 1]);
}

/* How many launches from the front may become one kernel. */
static size_t offerable(trp_node *const *nodes, const bool *memoised, size_t count)
{
    size_t offered = 1, operands = nodes[0]->uses.count;
    for (; !memoised[0] && !nodes[0]->in_place && offered < TRP_MIN(count, TRP_MAX_KERNEL_LAUNCHES);
         offered++) {
        operands += nodes[offered]->uses.count;
        if (operands > TRP_MAX_KERNEL_OPERANDS || nodes[offered]->device != nodes[0]->device ||
            memoised[offered] || nodes[offered]->in_place)
            break;
    }
    return offered;
}

void trp_add_kernels(trp_scheduler *scheduler, trp_node *const *nodes, size_t count, size_t actor)
{
    trp_plan_launch *launches = TRP_NEW_ARRAY(scheduler->kept, trp_plan_launch, count);
    bool *memoised = TRP_NEW_ARRAY(scheduler->scratch, bool, count);
    for (size_t i = 0; i < count; i++) {
        memoised[i] = trp_try_memoise(scheduler, nodes[i]);
        launches[i] = describe(scheduler, nodes[i], i > 0 ? nodes[i - 1] : NULL);
    }
    for (size_t i = 0; i < count;) {
        uint64_t unused;
        size_t offered = offerable(nodes + i, memoised + i, count - i);
        trp_kernel *kernel = prepare(scheduler, nodes[i], launches + i, offered, &unused);
        kernel->memoised = memoised[i];
        kernel->in_place = nodes[i]->in_place;
        kernel->actor = actor;

        scheduler->clock++;
        if (kernel->launch_count == 1)
            trp_try_in_place(scheduler, nodes[i]);
        trp_step step = {TRP_NODE_LAUNCH, .kernel = kernel};
        connect(scheduler, kernel, nodes + i, unused, &step.symbols);
        trp_note_weight_use(scheduler, &step, kernel, nodes + i);
        TRP_PUSH(scheduler->kept, scheduler->plan->actors.items[actor].steps[0], step);
        i += (size_t)kernel->launch_count;
    }
}
