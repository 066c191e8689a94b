/* Neighbouring matmuls by constants as one kernel: one parallel loop, in which a worker does its
 * share of each. Either they read one matrix, as attention's three projections do, or one adds to
 * the result of another, as in a recurrent cell. The worker then finds that in its own cache. */
#include "fused/merging.h"

typedef struct siblings_binding {
    _Alignas(16) int64_t workspace_offsets[TRP_MAX_MEMBERS];
    bool is_sequential; /* Each then has a parallel loop of its own. */
} siblings_binding;

static bool supports(const trp_launch *launch)
{
    return trp_matmul_family.supports(launch) && (launch->operands[1].flags & TRP_OPERAND_CONSTANT);
}

/* The operand by which `earlier` stores what a later launch reads through `read`, or NULL. */
static const trp_operand *source_of(const trp_operand *read, const trp_launch *earlier)
{
    for (int i = 0; i < earlier->operand_count; i++)
        if ((earlier->operands[i].flags & ~read->flags & TRP_OPERAND_WRITTEN) &&
            earlier->operands[i].tensor == read->tensor)
            return &earlier->operands[i];
    return NULL;
}

static int count_siblings(const trp_launch *const *launches, size_t offered)
{
    int count = 1;
    for (int operands = launches[0]->operand_count; count < (int)TRP_MIN(offered, TRP_MAX_MEMBERS);
         count++) {
        const trp_launch *next = launches[count];
        operands += next->operand_count;
        if (operands > TRP_MAX_MERGED_OPERANDS || !supports(next))
            break;
        bool is_related = next->operands[0].tensor == launches[0]->operands[0].tensor;
        for (int earlier = 0; earlier < count; earlier++) {
            if (source_of(&next->operands[0], launches[earlier]))
                return count;
            for (int i = 2; i < next->operand_count; i++)
                is_related |= source_of(&next->operands[i], launches[earlier]) != NULL;
        }
        if (!is_related)
            break;
    }
    return count;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t offered, trp_prepared *out, trp_error *error)
{
    const int count = count_siblings(launches, offered);
    if (count == 1)
        return TRP_OK;
    trp_merged *kernel = trp_cpu_alloc(device, sizeof *kernel);
    if (!kernel)
        return trp_cpu_fail_nomem(error);
    kernel->base.device = device;
    out->binding_size = sizeof(siblings_binding);
    for (int i = 0, operand = 0; i < count; operand += launches[i++]->operand_count) {
        trp_status status =
            trp_merged_add(kernel, &trp_matmul_family, launches[i], operand, out, error);
        if (status != TRP_OK)
            return status;
        kernel->members[i].kernel->siblings = count - 1;
    }
    out->kernel = kernel;
    out->launch_count = count;
    out->method = "siblings";
    return TRP_OK;
}

/* Whether the same share of each covers the same results. */
static bool are_cut_alike(const trp_dense_binding *a, const trp_dense_binding *b)
{
    const trp_gemm *p = &a->product, *q = &b->product;
    return a->shares == b->shares && a->tasks == b->tasks && p->rows == q->rows &&
           p->block_rows == q->block_rows && p->block_columns == q->block_columns &&
           p->columns_outermost == q->columns_outermost;
}

static bool is_same_view(const trp_operand *a, const trp_operand *b)
{
    if (a->rank != b->rank || a->offset != b->offset)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis] ||
            (a->dims[axis] > 1 && a->strides[axis] != b->strides[axis]))
            return false;
    return true;
}

/* Whether a share of one member could read what another share of an earlier one stores. */
static bool reads_across_shares(const trp_merged *kernel, const trp_launch *const *launches,
                                const void *binding, int index)
{
    const trp_launch *launch = launches[index];
    for (int earlier = 0; earlier < index; earlier++) {
        for (int i = 2; i < launch->operand_count; i++) {
            const trp_operand *read = &launch->operands[i];
            const trp_operand *stored = source_of(read, launches[earlier]);
            if (stored && !(is_same_view(read, stored) &&
                            are_cut_alike(trp_member_binding(&kernel->members[index], binding),
                                          trp_member_binding(&kernel->members[earlier], binding))))
                return true;
        }
    }
    return false;
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)error;
    const trp_merged *kernel = opaque;
    siblings_binding *binding = memory;
    binding->is_sequential = false;
    for (int i = 0; i < kernel->count; i++) {
        const trp_member *member = &kernel->members[i];
        const size_t workspace =
            trp_matmul_bind(member->kernel, launches[i], trp_member_binding(member, binding));
        binding->is_sequential |= reads_across_shares(kernel, launches, binding, i);
        binding->workspace_offsets[i] = (int64_t)*out_workspace;
        *out_workspace += (size_t)trp_cpu_round_up((int64_t)workspace, TRP_CACHE_LINE);
    }
    return TRP_OK;
}

typedef struct siblings_run {
    int count;
    int64_t tiles;
    trp_dense_run members[TRP_MAX_MEMBERS];
} siblings_run;

static void run_tile(void *context, size_t tile, size_t worker)
{
    siblings_run *run = context;
    for (int i = 0; i < run->count; i++) {
        __builtin_prefetch(run->members[i].buffers + 2);
        __builtin_prefetch(run->members[i].input);
    }
    for (trp_dense_run *member = run->members; member < run->members + run->count; member++) {
        const int64_t shares = member->binding->shares;
        for (int64_t share = shares * (int64_t)tile / run->tiles;
             share < shares * (int64_t)(tile + 1) / run->tiles; share++)
            trp_dense_run_share(member, (size_t)share, worker);
    }
}

static trp_status launch(const trp_call *call)
{
    const trp_merged *kernel = call->kernel;
    const siblings_binding *binding = call->binding;
    siblings_run run = {.count = kernel->count};
    for (int i = 0; i < kernel->count; i++) {
        const trp_call own =
            trp_member_call(&kernel->members[i], call, binding->workspace_offsets[i]);
        if (binding->is_sequential) {
            trp_dense_launch(&own);
            continue;
        }
        run.members[i] = trp_dense_start(&own);
        run.tiles = TRP_MAX(run.tiles, run.members[i].binding->shares);
    }
    trp_cpu_parallel_for(kernel->base.device, (size_t)run.tiles, run_tile, &run);
    return TRP_OK;
}

const trp_cpu_family trp_siblings_family = {supports, prepare, trp_merged_release, bind, launch};
