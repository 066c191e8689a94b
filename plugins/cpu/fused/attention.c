/* Merges matmul, softmax and matmul. A task takes a block of one head's queries through all three,
 * so the scores only ever exist for that block, and in cache. A lone head or very deep ones are
 * better shared out as plain products, so then the three take turns. */
#include "denormals.h"
#include "fused/merging.h"
#include "gemm/driver.h"
#include "tuning.h"

#include <string.h>

enum {
    SCORES,
    MIXTURE,
    STAGES
};

typedef struct attention {
    trp_merged merged;
    trp_cpu_device alone; /* The device with one worker, on which a task plans and packs. */
    bool zeroes_nan;
} attention;

/* The members' own bindings follow. */
typedef struct attention_binding {
    bool is_sequential; /* The tasks are then the softmax's rows. */
    int64_t queries, block_rows, head_blocks, tasks, shares;
    trp_softmax_rows softmax;
    trp_axes heads[STAGES]; /* Where each head's keys and values are. */
    int64_t packed_offsets[STAGES], scores_offset, worker_bytes;
} attention_binding;

/* ---- Recognising ---- */

static bool supports(const trp_launch *launch)
{
    return trp_matmul_family.supports(launch) &&

           launch->operands[0].dtype == TRP_F32 &&
           !(launch->operands[1].flags & TRP_OPERAND_CONSTANT);
}

static bool is_attention(const trp_launch *const *launches, size_t offered, bool *out_zeroes_nan)
{
    if (offered < 3 || !supports(launches[2]) ||
        launches[0]->operand_count + 2 + launches[2]->operand_count > TRP_MAX_MERGED_OPERANDS)
        return false;
    const trp_operand *queries = &launches[0]->operands[0];
    const int scores = trp_match_softmax(launches[1], out_zeroes_nan);
    return scores != TRP_NO_OPERAND && queries->strides[queries->rank - 1] == 1 &&
           trp_launch_feeds(launches[0], launches[1], scores) &&
           trp_launch_feeds(launches[1], launches[2], 0);
}

/* ---- Preparing and binding ---- */

/* A matmul as its member sees it. */
typedef struct stage_launch {
    trp_launch launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t score_strides[TRP_MAX_RANK];
} stage_launch;

/* The scores are dense, with rows `pitch` apart. */
static void restate(const trp_launch *launch, int stage, int64_t pitch, stage_launch *out)
{
    const int rank = launch->operands[0].rank;
    out->launch = *launch;
    out->launch.operands = memcpy(out->operands, launch->operands,
                                  (size_t)launch->operand_count * sizeof(trp_operand));
    for (int axis = rank - 1; axis >= 0; axis--) {
        out->score_strides[axis] = axis == rank - 1 ? 1 : pitch;
        if (axis < rank - 1 && pitch != TRP_UNKNOWN)
            pitch = trp_capped_product(pitch, launch->area.dims[axis]);
    }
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
    }
    /* The softmax's two operands, and the second matmul's first. */
    out->unused_operands |= UINT64_C(1) << kernel->merged.members[SCORES].stored_operand |
                            UINT64_C(7) << softmax_operands;
    out->kernel = kernel;
    out->launch_count = 3;
    out->method = "attention";
    return TRP_OK;
}

/* The members' methods follow from this, so it must not depend on the workers. */
static int64_t choose_block_rows(int64_t queries, int64_t keys, int64_t depths)
{
    const int64_t fitting =
        TRP_MIN(TRP_MAX(TRP_NEAR_BYTES / 4 / keys, TRP_ATTENTION_MIN_BLOCK_ROWS),
                TRP_ATTENTION_MAX_BLOCK_ROWS);
    /* With deep heads, the keys and values outweigh the scores of many more rows. */
    const int64_t rows =
        trp_even_part(queries, TRP_MIN(TRP_MAX(fitting, depths / 4), TRP_MAX_BLOCK_ROWS));
    return rows < queries ? trp_cpu_round_up(rows, TRP_TILE_ROWS) : rows;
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
    int64_t one_head[TRP_MAX_RANK] = {0};
    for (int axis = launch->area.rank - 2; axis < launch->area.rank; axis++)
        one_head[axis] = launch->operands[1].strides[axis];
    restated.operands[1].strides = one_head;
    trp_dense_kernel alone = *member->kernel;
    alone.base.device = &kernel->alone;
    trp_matmul_describe(&alone, &restated.launch, binding->head_blocks > 1, own);
    own->product.rows = binding->block_rows;
    trp_gemm_plan(&alone, own);
    trp_dense_bind_end(&alone, &restated.launch, own);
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
    binding->worker_bytes =
        offset + trp_capped_product(binding->block_rows * 4, binding->softmax.stride);
}

static void plan_blocks(const attention *kernel, const trp_launch *const *launches, int64_t heads,
                        int64_t depths, attention_binding *binding)
{
    const trp_cpu_device *device = kernel->merged.base.device;
    binding->block_rows = choose_block_rows(binding->queries, binding->softmax.stride, depths);
    binding->head_blocks = trp_cpu_ceil_div(binding->queries, binding->block_rows);
    bind_stage(kernel, MIXTURE, launches[2], binding);
    if (trp_member_binding(&kernel->merged.members[MIXTURE], binding)->tasks == 0)
        return;
    bind_stage(kernel, SCORES, launches[0], binding);
    const double vectors = (double)heads * (double)TRP_MAX(binding->queries, TRP_TILE_ROWS) *
                           (double)binding->softmax.stride / device->isa->routines->lanes;
    binding->tasks = heads * binding->head_blocks;
    binding->shares = TRP_MIN(
        trp_task_goal(device, vectors * (double)(depths + TRP_SOFTMAX_CYCLES)), binding->tasks);
    place_scratch(kernel, binding);
    trp_cpu_declare_scratch(device, binding->worker_bytes, binding->shares);
}

/* All of the scores follow the members' own workspace. Returns the size of the whole. */
static int64_t plan_sequence(const attention *kernel, const trp_launch *const *launches,
                             int64_t heads, attention_binding *binding)
{
    const trp_cpu_device *device = kernel->merged.base.device;
    for (int stage = 0; stage < STAGES; stage++) {
        const trp_member *member = &kernel->merged.members[stage];
        stage_launch restated;
        restate(launches[stage == SCORES ? 0 : 2], stage, binding->softmax.stride, &restated);
        const size_t workspace =
            trp_matmul_bind(member->kernel, &restated.launch, trp_member_binding(member, binding));
        binding->scores_offset =
            TRP_MAX(binding->scores_offset, trp_cpu_round_up((int64_t)workspace, TRP_CACHE_LINE));
    }
    binding->tasks = binding->softmax.columns > 0 ? heads * binding->queries : 0;
    const int64_t scores = trp_capped_product(binding->tasks, binding->softmax.stride);
    binding->shares = TRP_MIN(
        trp_task_goal(device, (double)scores * TRP_SOFTMAX_CYCLES / device->isa->routines->lanes),
        binding->tasks);
    return binding->scores_offset + 4 * scores;
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    (void)error;
    const attention *kernel = opaque;
    const trp_operand *queries = &launches[0]->operands[0];
    const int rank = queries->rank;
    const int64_t lanes = kernel->merged.base.device->isa->routines->lanes;
    const int64_t keys = launches[0]->area.dims[rank - 1];
    const int64_t depths = queries->dims[rank - 1] + launches[2]->area.dims[rank - 1];
    int64_t heads = 1;
    for (int axis = 0; axis < rank - 2; axis++)
        heads = trp_capped_product(heads, queries->dims[axis]);
    attention_binding *binding = memory;
    *binding = (attention_binding){
        .is_sequential = heads == 1 || depths > TRP_ATTENTION_MAX_DEPTHS,
        .queries = queries->dims[rank - 2],
        .softmax = {keys, trp_cpu_round_up(TRP_MAX(keys, 1), lanes), kernel->zeroes_nan}};
    if (binding->is_sequential)
        *out_workspace = (size_t)plan_sequence(kernel, launches, heads, binding);
    else
        plan_blocks(kernel, launches, heads, depths, binding);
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

static void run_softmax(const trp_call *call, float *scores, int64_t rows)
{
    const trp_cpu_kernel *kernel = call->kernel;
    const attention_binding *binding = call->binding;
    const uint64_t flags = trp_denormals_flush();
    kernel->device->isa->routines->softmax(&binding->softmax, scores, rows);
    trp_denormals_restore(flags);
}

static void run_share(void *context, size_t share, size_t worker)
{
    (void)worker;
    const trp_call *call = context;
    const trp_member *members = ((const trp_merged *)call->kernel)->members;
    const attention_binding *binding = call->binding;
    const trp_cpu_device *device = ((const trp_cpu_kernel *)call->kernel)->device;
    char *scratch = trp_cpu_scratch(device, share, binding->worker_bytes, NULL);
    if (!scratch)
        return;
    float *scores = (float *)(scratch + binding->scores_offset);
    trp_dense_run runs[STAGES];
    for (int stage = 0; stage < STAGES; stage++) {
        const trp_call own = trp_member_call(&members[stage], call, 0);
        runs[stage] = trp_dense_run_of(&own);
    }
    const trp_range tasks = trp_share_of(binding->tasks, binding->shares, (int64_t)share);
    for (int64_t task = tasks.first;
         task < tasks.first + tasks.count && !trp_cpu_must_stop(device, 0); task++) {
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
            trp_gemm_run_rows(&scoring, rows, scratch);
            run_softmax(call, scores, rows.count);
        }
        runs[MIXTURE].input = all_scores;
        trp_gemm_run_rows(&runs[MIXTURE], rows, scratch);
    }
}

static void share_softmax(void *context, size_t share, size_t worker)
{
    (void)worker;
    const trp_call *call = context;
    const attention_binding *binding = call->binding;
    const trp_range rows = trp_share_of(binding->tasks, binding->shares, (int64_t)share);
    float *scores = trp_offset_by(trp_cpu_address(call->workspace), binding->scores_offset);
    const trp_cpu_device *device = ((const trp_cpu_kernel *)call->kernel)->device;
    const int64_t stride = binding->softmax.stride,
                  step = trp_cpu_ceil_div(TRP_ATTENTION_SCORES_AT_ONCE, stride);
    for (int64_t row = 0; row < rows.count && !trp_cpu_must_stop(device, step * stride);
         row += step)
        run_softmax(call, scores + (rows.first + row) * stride, TRP_MIN(rows.count - row, step));
}

static trp_status launch(const trp_call *call)
{
    const trp_merged *kernel = call->kernel;
    const attention_binding *binding = call->binding;
    void *scores = trp_offset_by(trp_cpu_address(call->workspace), binding->scores_offset);
    if (binding->is_sequential)
        trp_member_launch(&kernel->members[SCORES], call, NULL, scores);
    trp_cpu_parallel_for(kernel->base.device, (size_t)binding->shares,
                         binding->is_sequential ? share_softmax : run_share, (void *)call);
    if (binding->is_sequential)
        trp_member_launch(&kernel->members[MIXTURE], call, scores, NULL);
    return TRP_OK;
}

const trp_cpu_family trp_attention_family = {supports, prepare, trp_merged_release, bind, launch};
