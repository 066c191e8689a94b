/* Merges matmul, softmax and matmul. A task takes a block of one head's queries through all three,
 * so the scores only ever exist for that block, and in cache. */
#include "cost.h"
#include "denormals.h"
#include "merging.h"
#include "product.h"

#include <string.h>

enum {
    SCORES,
    MIXTURE,
    STAGES
};

enum {
    /* A block's scores should stay in the nearest cache, but each block reads all keys and values.
     */
    SCORES_BYTES = 24 << 10,
    MIN_BLOCK_ROWS = 4 * TRP_TILE_ROWS,
    MAX_BLOCK_ROWS = 12 * TRP_TILE_ROWS,
    SOFTMAX_CYCLES = 10, /* For one vector. */
};

typedef struct attention {
    trp_merged merged;
    trp_cpu_device alone; /* The device with one worker, on which the members plan and pack. */
    bool zeroes_nan;
} attention;

/* The members' own bindings follow. */
typedef struct attention_binding {
    int64_t queries, block_rows, head_blocks, tasks, shares;
    trp_softmax softmax;
    trp_axes heads[STAGES]; /* Where each head's keys and values are. */
    int64_t packed_offsets[STAGES], scores_offset, worker_stride;
} attention_binding;

/* ---- Recognising ---- */

static bool supports(const trp_launch *launch)
{
    return trp_matmul_family.supports(launch) &&
           trp_accumulator_of(launch->operands[1].dtype) == TRP_F32 &&
           launch->operands[0].dtype == TRP_F32 &&
           !(launch->operands[1].flags & TRP_OPERAND_CONSTANT);
}

/* The position of an argument of instruction `at`, if that is an f32 `op`; otherwise -1. */
static int argument_of(const trp_area *area, int at, trp_scalar_op op, int argument)
{
    const bool is_op = at >= 0 && area->code[at].op == op && area->code[at].dtype == TRP_F32;
    return is_op ? area->code[at].args[argument] : -1;
}

/* Looks through `p == p ? p : 0`, or its negation, with which exporters guard fully masked rows. */
static int without_nan_guard(const trp_area *area, int at)
{
    int test = argument_of(area, at, TRP_OP_SELECT, 0);
    if (test < 0)
        return at;
    const bool is_negated = area->code[test].op == TRP_OP_NOT;
    const trp_instruction *equal = &area->code[is_negated ? area->code[test].args[0] : test];
    const int kept = area->code[at].args[1 + is_negated];
    const trp_instruction *other = &area->code[area->code[at].args[2 - is_negated]];
    const bool guards = equal->op == TRP_OP_EQUAL && equal->args[0] == kept &&
                        equal->args[1] == kept && other->op == TRP_OP_CONSTANT && other->real == 0;
    return guards ? kept : at;
}

/* Returns the operand whose softmax along the last axis the launch stores, or TRP_NO_OPERAND. */
static int match_softmax(const trp_launch *launch, bool *out_zeroes_nan)
{
    const trp_area *area = &launch->area;
    if (launch->primitive != TRP_PRIM_AREA || launch->operand_count != 2 || area->row_rank != 1)
        return TRP_NO_OPERAND;
    const int stored = argument_of(area, area->length - 1, TRP_OP_STORE, 0);
    const int quotient = without_nan_guard(area, stored);
    const int weights = argument_of(area, quotient, TRP_OP_DIV, 0);
    const int total = argument_of(area, quotient, TRP_OP_DIV, 1);
    const int shifted = argument_of(area, weights, TRP_OP_EXP, 0);
    const int x = argument_of(area, shifted, TRP_OP_SUB, 0);
    const int largest = argument_of(area, shifted, TRP_OP_SUB, 1);
    *out_zeroes_nan = quotient != stored;
    if (x < 0 || area->code[x].op != TRP_OP_LOAD ||
        argument_of(area, total, TRP_OP_REDUCE_SUM, 0) != weights ||
        argument_of(area, largest, TRP_OP_REDUCE_MAX, 0) != x)
        return TRP_NO_OPERAND;
    return area->code[x].index;
}

static bool is_attention(const trp_launch *const *launches, size_t offered, bool *out_zeroes_nan)
{
    if (offered < 3 || !supports(launches[2]) ||
        launches[0]->operand_count + 2 + launches[2]->operand_count > TRP_MAX_MERGED_OPERANDS)
        return false;
    const trp_operand *queries = &launches[0]->operands[0];
    const int scores = match_softmax(launches[1], out_zeroes_nan);
    return scores != TRP_NO_OPERAND && queries->strides[queries->rank - 1] == 1 &&
           trp_launch_feeds(launches[0], launches[1], scores) &&
           trp_launch_feeds(launches[1], launches[2], 0);
}

/* ---- Preparing and binding ---- */

/* A matmul as its member sees it. */
typedef struct stage_launch {
    trp_launch launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t score_strides[TRP_MAX_RANK], head_strides[TRP_MAX_RANK];
} stage_launch;

/* The scores are dense, with rows `pitch` apart, and the second operand is one head's. */
static void restate(const trp_launch *launch, int stage, int64_t pitch, stage_launch *out)
{
    const int rank = launch->operands[0].rank;
    out->launch = *launch;
    out->launch.operands = memcpy(out->operands, launch->operands,
                                  (size_t)launch->operand_count * sizeof(trp_operand));
    for (int axis = rank - 1; axis >= 0; axis--) {
        out->head_strides[axis] = axis < rank - 2 ? 0 : launch->operands[1].strides[axis];
        out->score_strides[axis] = axis == rank - 1 ? 1 : pitch;
        if (axis < rank - 1 && pitch != TRP_UNKNOWN)
            pitch = trp_capped_product(pitch, launch->area.dims[axis]);
    }
    out->operands[1].strides = out->head_strides;
    for (int i = 0; i < launch->operand_count; i++)
        if (stage == SCORES ? launch->operands[i].flags & TRP_OPERAND_WRITTEN : i == 0)
            out->operands[i].strides = out->score_strides;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t offered, trp_prepared *out, trp_error *error)
{
    bool zeroes_nan;
    if (!is_attention(launches, offered, &zeroes_nan))
        return TRP_OK;
    attention *kernel = trp_cpu_alloc(device, sizeof *kernel);
    if (!kernel)
        return trp_cpu_fail_nomem(error);
    *kernel = (attention){{.base.device = device}, *device, zeroes_nan};
    kernel->alone.pool.workers = 1;
    out->binding_size = sizeof(attention_binding);
    const int softmax_operands = launches[0]->operand_count;
    for (int stage = 0; stage < STAGES; stage++) {
        stage_launch own;
        restate(launches[stage == SCORES ? 0 : 2], stage, TRP_UNKNOWN, &own);
        trp_status status = trp_merged_add(&kernel->merged, &trp_matmul_family, &own.launch,
                                           stage * (softmax_operands + 2), out, error);
        if (status != TRP_OK)
            return status;
        kernel->merged.members[stage].kernel->base.device = &kernel->alone;
    }
    /* The softmax's two operands, and the second matmul's first. */
    out->unused_operands |= UINT64_C(1) << kernel->merged.members[SCORES].stored_operand |
                            UINT64_C(7) << softmax_operands;
    out->kernel = kernel;
    out->launch_count = 3;
    out->method = "attention";
    return TRP_OK;
}

/* Plans a member for one block of rows. */
static void bind_stage(const attention *kernel, int stage, const trp_launch *launch,
                       attention_binding *binding)
{
    const trp_member *member = &kernel->merged.members[stage];
    trp_dense_binding *own = trp_member_binding(member, binding);
    binding->heads[stage] = trp_axes_of(&launch->operands[1], launch->area.rank - 2, -1);
    stage_launch restated;
    restate(launch, stage, binding->softmax.stride, &restated);
    if (!trp_dense_bind_begin(own, launch->area.dims, launch->area.rank))
        return;
    trp_matmul_describe(member->kernel, &restated.launch, binding->head_blocks > 1, own);
    own->product.rows = binding->block_rows;
    trp_product_plan(member->kernel, own);
    trp_dense_bind_end(member->kernel, &restated.launch, own);
}

/* A worker's scratch holds a member's own, one head's packed keys and values, and the scores. */
static void place_scratch(const attention *kernel, attention_binding *binding)
{
    const trp_dense_binding *own[STAGES];
    int64_t offset = 0;
    for (int stage = 0; stage < STAGES; stage++) {
        own[stage] = trp_member_binding(&kernel->merged.members[stage], binding);
        offset = TRP_MAX(offset, own[stage]->worker_bytes);
    }
    for (int stage = 0; stage < STAGES; stage++) {
        binding->packed_offsets[stage] = offset;
        if (own[stage]->packs)
            offset += trp_cpu_round_up(trp_packing_bytes(&own[stage]->packing), TRP_CACHE_LINE);
    }
    binding->scores_offset = offset;
    binding->worker_stride = trp_scratch_stride(
        offset + trp_capped_product(binding->block_rows * 4, binding->softmax.stride));
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)error;
    const attention *kernel = opaque;
    const trp_cpu_device *device = kernel->merged.base.device;
    const trp_operand *queries = &launches[0]->operands[0];
    const int rank = queries->rank;
    const int64_t keys = launches[0]->area.dims[rank - 1], lanes = device->isa->dense->lanes;
    attention_binding *binding = memory;
    *binding = (attention_binding){
        .queries = queries->dims[rank - 2],
        .softmax = {keys, trp_cpu_round_up(TRP_MAX(keys, 1), lanes), kernel->zeroes_nan}};
    /* The members' methods follow from the block, so that must not depend on the workers. */
    const int64_t fitting = SCORES_BYTES / 4 / binding->softmax.stride;
    binding->block_rows =
        trp_even_part(binding->queries, TRP_MIN(TRP_MAX(fitting, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS));
    if (binding->block_rows < binding->queries)
        binding->block_rows = trp_cpu_round_up(binding->block_rows, TRP_TILE_ROWS);
    binding->head_blocks = trp_cpu_ceil_div(binding->queries, binding->block_rows);
    bind_stage(kernel, MIXTURE, launches[2], binding);
    if (trp_member_binding(&kernel->merged.members[MIXTURE], binding)->tasks == 0)
        return TRP_OK;
    bind_stage(kernel, SCORES, launches[0], binding);

    const int64_t heads = trp_axes_count(&binding->heads[MIXTURE]);
    const double depths = (double)(queries->dims[rank - 1] + launches[2]->area.dims[rank - 1]);
    const double vectors = (double)heads * (double)TRP_MAX(binding->queries, TRP_TILE_ROWS) *
                           (double)trp_cpu_ceil_div(keys, lanes);
    binding->tasks = heads * binding->head_blocks;
    binding->shares =
        TRP_MIN(trp_task_goal(device, vectors * (depths + SOFTMAX_CYCLES)), binding->tasks);
    place_scratch(kernel, binding);
    *out_workspace = (size_t)trp_capped_product(
        binding->shares > 1 ? (int64_t)device->pool.workers : 1, binding->worker_stride);
    return TRP_OK;
}

/* ---- Running ---- */

/* Points a member's run at one head's keys or values, which it packs if many blocks will meet them.
 */
static void enter_head(const trp_call *call, int stage, int64_t head, char *scratch,
                       trp_dense_run *run)
{
    const attention_binding *binding = call->binding;
    const trp_packing *packing = &run->binding->packing;
    const int operand = ((const trp_merged *)call->kernel)->members[stage].first_operand + 1;
    run->weights = trp_offset_by(trp_cpu_address(call->buffers[operand]),
                                 trp_axes_offset(&binding->heads[stage], head) *
                                     trp_cpu_dtype_size(packing->dtype));
    if (run->binding->packs) {
        trp_pack((void *)packing, run->weights, scratch + binding->packed_offsets[stage]);
        run->weights = scratch + binding->packed_offsets[stage];
    }
}

static void run_share(void *context, size_t share, size_t worker)
{
    const trp_call *call = context;
    const trp_member *members = ((const trp_merged *)call->kernel)->members;
    const attention_binding *binding = call->binding;
    char *scratch = (char *)trp_cpu_address(call->workspace) + worker * binding->worker_stride;
    float *scores = (float *)(scratch + binding->scores_offset);
    trp_dense_run runs[STAGES];
    for (int stage = 0; stage < STAGES; stage++) {
        const trp_call own = trp_member_call(&members[stage], call, 0);
        runs[stage] = trp_dense_run_of(&own);
    }
    const trp_range tasks = trp_share_of(binding->tasks, binding->shares, (int64_t)share);
    for (int64_t task = tasks.first; task < tasks.first + tasks.count; task++) {
        const int64_t head = task / binding->head_blocks;
        const int64_t query = task % binding->head_blocks * binding->block_rows;
        const trp_range rows = {head * binding->queries + query,
                                TRP_MIN(binding->queries - query, binding->block_rows)};
        for (int stage = 0; (query == 0 || task == tasks.first) && stage < STAGES; stage++)
            enter_head(call, stage, head, scratch, &runs[stage]);
        /* Where the whole tensor would be, if this block were part of it. */
        void *all_scores = trp_offset_by(scores, -4 * rows.first * binding->softmax.stride);
        if (binding->softmax.columns > 0) {
            trp_buffer buffers[TRP_MAX_OPERANDS];
            trp_dense_run scoring = runs[SCORES];
            scoring.buffers =
                trp_member_redirect(&members[SCORES], scoring.buffers, all_scores, buffers);
            trp_product_run_rows(&scoring, rows, scratch);
            const uint64_t flags = trp_denormals_flush();
            scoring.routines->softmax(&binding->softmax, scores, rows.count);
            trp_denormals_restore(flags);
        }
        runs[MIXTURE].input = all_scores;
        trp_product_run_rows(&runs[MIXTURE], rows, scratch);
    }
}

static trp_status launch(const trp_call *call)
{
    const trp_merged *kernel = call->kernel;
    const attention_binding *binding = call->binding;
    trp_cpu_parallel_for(kernel->base.device, (size_t)binding->shares, run_share, (void *)call);
    return TRP_OK;
}

const trp_cpu_family trp_attention_family = {supports, prepare, trp_merged_release, bind, launch};
