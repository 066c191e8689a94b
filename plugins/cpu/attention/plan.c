/* Recognises attention, and cuts it into tasks. Only the stripes depend on the number of workers,
 * and no bit depends on them. */
#include "area/binding.h"
#include "attention/attention.h"
#include "fused/merging.h"

#include <string.h>

#define SOFTMAX_OPERANDS 2
/* Rounding adds to a length, and a product of two must stay within 32 bits. */
#define MOST_ROUNDED_DEPTH (1 << 16)

/* Constant keys or values are better packed once, as the weights of plain matmuls. */
bool trp_attention_supports(const trp_launch *launch)
{
    return trp_matmul_family.supports(launch) &&
           trp_accumulator_of(launch->operands[0].dtype) == TRP_F32 &&
           !(launch->operands[1].flags & TRP_OPERAND_CONSTANT);
}

static bool is_attention(const trp_launch *const *launches, size_t offered, bool *out_zeroes_nan)
{
    if (offered < 3 || !trp_attention_supports(launches[2]) ||
        launches[0]->operand_count + SOFTMAX_OPERANDS + launches[2]->operand_count >
            TRP_MAX_MERGED_OPERANDS)
        return false;
    const int scores = trp_match_softmax(launches[1], out_zeroes_nan);
    return scores != TRP_NO_OPERAND && trp_launch_feeds(launches[0], launches[1], scores) &&
           trp_launch_feeds(launches[1], launches[2], 0);
}

/* The first matmul, as if it stored rows that are a block of keys apart. */
typedef struct score_launch {
    trp_launch launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t strides[TRP_MAX_RANK];
} score_launch;

static const trp_launch *restate(const trp_launch *launch, int stored, int64_t pitch,
                                 score_launch *out)
{
    out->launch = *launch;
    out->launch.operands = memcpy(out->operands, launch->operands,
                                  (size_t)launch->operand_count * sizeof(trp_operand));
    out->strides[launch->area.rank - 1] = 1;
    for (int axis = launch->area.rank - 2; axis >= 0; axis--) {
        out->strides[axis] = pitch;
        if (pitch != TRP_UNKNOWN)
            pitch = trp_capped_product(pitch, launch->area.dims[axis]);
    }
    out->operands[stored].strides = out->strides;
    return &out->launch;
}

static trp_status compile_epilogue(const trp_cpu_device *device, const trp_launch *launch,
                                   trp_area_program **out_program, int64_t *out_offset,
                                   trp_prepared *out, trp_error *error)
{
    const trp_status status = trp_area_compile(device, launch, out_program, error);
    if (status == TRP_OK) {
        (*out_program)->column_axis = launch->area.rank - 1;
        *out_offset = trp_cpu_round_up((int64_t)out->binding_size, 16);
        out->binding_size = (size_t)*out_offset + (*out_program)->binding_size;
    }
    return status;
}

trp_status trp_attention_prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                                 size_t offered, trp_prepared *out, trp_error *error)
{
    bool zeroes_nan;
    if (!is_attention(launches, offered, &zeroes_nan))
        return TRP_OK;
    trp_attention_kernel *kernel = trp_cpu_alloc(device, sizeof *kernel);
    if (!kernel)
        return trp_cpu_fail_nomem(error);
    kernel->base.device = device;
    kernel->zeroes_nan = zeroes_nan;
    kernel->may_round = launches[0]->precision == TRP_PRECISION_FAST &&
                        launches[2]->precision == TRP_PRECISION_FAST;
    kernel->scores_operand = trp_stored_operand(launches[0]);
    kernel->second_matmul = launches[0]->operand_count + SOFTMAX_OPERANDS;
    trp_match_scores(launches[0], &kernel->form);

    score_launch restated;
    out->binding_size = sizeof(trp_attention_binding);
    trp_status status = compile_epilogue(
        device, restate(launches[0], kernel->scores_operand, TRP_UNKNOWN, &restated),
        &kernel->score_epilogue, &kernel->score_binding, out, error);
    if (status == TRP_OK)
        status = compile_epilogue(device, launches[2], &kernel->result_epilogue,
                                  &kernel->result_binding, out, error);
    if (status != TRP_OK) {
        trp_attention_release(kernel);
        trp_cpu_free(device, kernel);
        return status;
    }
    /* The softmax's two operands, and the second matmul's first. */
    out->unused_operands =
        UINT64_C(1) << kernel->scores_operand | UINT64_C(7) << launches[0]->operand_count;
    out->kernel = kernel;
    out->launch_count = 3;
    out->method = "attention";
    return TRP_OK;
}

void trp_attention_release(void *opaque)
{
    trp_attention_kernel *kernel = opaque;
    trp_cpu_free(kernel->base.device, kernel->score_epilogue);
    trp_cpu_free(kernel->base.device, kernel->result_epilogue);
}

static trp_matrix_view row_of(const trp_operand *operand, int row_axis, int column_axis)
{
    const int64_t columns = operand->dims[column_axis];
    return (trp_matrix_view){.dtype = operand->dtype,
                             .rows = 1,
                             .columns = columns,
                             .row_stride = operand->strides[row_axis],
                             .column_stride = columns > 1 ? operand->strides[column_axis] : 1};
}

static void describe(const trp_launch *const *launches, int64_t lanes, trp_attention_binding *out)
{
    const trp_operand *query = &launches[0]->operands[0], *key = &launches[0]->operands[1],
                      *value = &launches[2]->operands[1];
    const int rows = query->rank - 2, columns = rows + 1;
    int head_rank = rows;
    while (head_rank > 0 &&
           (query->dims[head_rank - 1] == 1 ||
            (key->strides[head_rank - 1] == 0 && value->strides[head_rank - 1] == 0)))
        head_rank--;
    out->heads = out->head_rows = 1;
    for (int axis = 0; axis <= rows; axis++) {
        int64_t *count = axis < head_rank ? &out->heads : &out->head_rows;
        *count = trp_capped_product(*count, query->dims[axis]);
    }
    out->keys = key->dims[columns];
    out->depth = query->dims[columns];
    out->width = value->dims[columns];
    out->depth_pitch = trp_cpu_round_up(TRP_MAX(out->depth, 1), lanes);
    out->width_pitch = trp_cpu_round_up(out->width, lanes);
    out->query = row_of(query, rows, columns);
    out->key = row_of(key, columns, rows);
    out->value = row_of(value, rows, columns);
    out->query_rows = trp_axes_of(query, columns, -1);
    out->key_heads = trp_axes_of(key, head_rank, -1);
    out->value_heads = trp_axes_of(value, head_rank, -1);
}

/* A few short heads could not keep the workers busy, so their keys are cut. */
static void cut_keys(trp_attention_binding *binding, int64_t lanes)
{
    int64_t pieces = 1;
    if (binding->tiles == 1 && binding->heads < TRP_ATTENTION_TASKS &&
        binding->keys >= TRP_ATTENTION_LEAST_CUT_KEYS * (binding->has_few_rows ? 1 : 4)) {
        pieces = TRP_MIN(trp_cpu_ceil_div(binding->keys, TRP_ATTENTION_PIECE_KEYS),
                         trp_cpu_ceil_div(TRP_ATTENTION_TASKS, binding->heads));
        pieces = trp_cpu_round_up(pieces, 2);
    }
    binding->pieces = pieces;
    binding->piece_keys = trp_cpu_round_up(trp_cpu_ceil_div(binding->keys, pieces), lanes);
    /* So that a worker reads one stretch of memory. */
    const trp_axes *heads = &binding->key_heads;
    binding->pieces_outermost = heads->strides[0] < binding->key.row_stride;
}

static bool are_side_by_side(const trp_axes *heads, const trp_matrix_view *row, int64_t pitch)
{
    return heads->rank == 1 && trp_attention_reads_in_place(row, pitch) &&
           heads->strides[0] == row->columns && row->row_stride == heads->dims[0] * row->columns;
}

/* In a state's cache, a task that takes all heads reads one stretch of memory. */
static int64_t heads_in_a_task(const trp_attention_binding *binding, int64_t goal)
{
    const bool is_even = (double)binding->pieces >=
                         TRP_EVEN_ENOUGH * (double)trp_cpu_round_up(binding->pieces, goal);
    const bool takes_all =
        binding->has_few_rows && is_even &&
        binding->heads <= TRP_ATTENTION_TASK_ROWS / binding->head_rows &&
        are_side_by_side(&binding->key_heads, &binding->key, binding->depth_pitch) &&
        are_side_by_side(&binding->value_heads, &binding->value, binding->width_pitch);
    return takes_all ? binding->heads : 1;
}

/* A stripe reads its keys and values once, so it is as long as the cache and the workers allow. */
static void cut_rows(const trp_attention_kernel *kernel, trp_attention_binding *binding,
                     int64_t tile_rows)
{
    const trp_cpu_device *device = kernel->base.device;
    const int64_t lanes = device->isa->routines->lanes;
    const double vectors = (double)binding->heads * (double)TRP_MAX(binding->head_rows, 4) *
                           (double)binding->keys / (double)lanes;
    const int64_t goal = trp_task_goal(
        device, vectors * ((double)(binding->depth + binding->width) * TRP_FMA_CYCLES +
                           TRP_SOFTMAX_CYCLES));
    /* Bounds make tasks uneven. They also decide which values share a scale when rounded. */
    const bool is_uneven = trp_has_bounds(&kernel->form) && binding->tiles > 1;
    const int64_t wanted = is_uneven ? TRP_ATTENTION_TASKS : goal;
    const int64_t fitting = TRP_MAX(device->block_bytes / binding->room.tile_bytes, 1);
    binding->task_heads = heads_in_a_task(binding, goal);
    const int64_t others = binding->heads / binding->task_heads * binding->pieces;
    int64_t stripes =
        TRP_MAX(trp_cpu_ceil_div(binding->tiles, fitting), trp_cpu_ceil_div(wanted, others));
    while (!is_uneven && stripes < binding->tiles &&
           (double)(others * stripes) <
               TRP_EVEN_ENOUGH *
                   (double)trp_cpu_round_up(others * stripes, (int64_t)device->pool.workers))
        stripes++;
    binding->stripes = TRP_MIN(stripes, binding->tiles);
    binding->stripe_rows =
        binding->task_heads *
        TRP_MIN(trp_cpu_ceil_div(binding->tiles, binding->stripes) * tile_rows, binding->head_rows);
    binding->tasks = others * binding->stripes;
    binding->shares =
        TRP_MIN(is_uneven && goal > 1 ? TRP_MAX(goal, TRP_ATTENTION_TASKS) : goal, binding->tasks);
}

static int64_t reserve(trp_attention_binding *binding, int64_t rows, int64_t floats)
{
    const int64_t offset = binding->room.end;
    binding->room.end = trp_capped_product(
        offset + trp_cpu_round_up(trp_capped_product(4 * rows, floats), TRP_CACHE_LINE), 1);
    return offset;
}

static void place_scratch(trp_attention_binding *binding, int64_t tile_rows, int64_t lanes)
{
    const int64_t block = TRP_ATTENTION_BLOCK_KEYS, depth = binding->depth_pitch,
                  width = binding->width_pitch;
    const int64_t rounded = binding->rounds ? block : 0;
    const int64_t rows = binding->has_few_rows ? binding->stripe_rows : tile_rows;
    const int64_t unknown = binding->scores.is_known ? 0 : rows;
    const bool has_totals = binding->pieces == 1 && binding->keys > TRP_ATTENTION_SPAN_KEYS;
    binding->room.scores = reserve(binding, rows, block);
    binding->room.rows = reserve(binding, rows, TRP_MAX(depth, width + lanes));
    binding->room.queries = reserve(binding, rows, depth);
    binding->room.block_sums = reserve(binding, binding->has_few_rows ? rows : 0, width);
    binding->room.keys = reserve(binding, block, depth);
    binding->room.values = reserve(binding, block, width);
    binding->room.rounded_keys = reserve(binding, rounded, depth / 2 + 1);
    binding->room.rounded_values = reserve(binding, rounded / 2 + 1, width);
    binding->room.tiles = reserve(binding, trp_cpu_ceil_div(binding->tiles, binding->stripes),
                                  binding->room.tile_bytes / 4);
    binding->room.totals = reserve(binding, has_totals ? binding->stripe_rows : 0, width + lanes);
    binding->room.raw_scores = reserve(binding, unknown, block);
    binding->room.final_scores = reserve(binding, unknown, block);
    binding->room.epilogue = binding->room.end;
}

static void bind_epilogues(const trp_attention_kernel *kernel, const trp_launch *const *launches,
                           trp_attention_binding *binding)
{
    size_t bytes = 0;
    score_launch restated;
    if (!binding->scores.is_known && binding->keys > 0)
        bytes = trp_area_bind_epilogue(
            kernel->score_epilogue,
            restate(launches[0], kernel->scores_operand, TRP_ATTENTION_BLOCK_KEYS, &restated),
            trp_offset_by(binding, kernel->score_binding));
    const trp_area *area = &launches[2]->area;
    const trp_operand *target = &launches[2]->operands[area->code[area->length - 1].index];
    binding->target = TRP_NO_OPERAND;
    if (area->length == 2 && area->code[0].op == TRP_OP_RESULT &&
        target->strides[area->rank - 1] == 1) {
        binding->target = kernel->second_matmul + area->code[1].index;
        binding->target_rows = trp_axes_of(target, area->rank - 1, -1);
    } else {
        const size_t own = trp_area_bind_epilogue(kernel->result_epilogue, launches[2],
                                                  trp_offset_by(binding, kernel->result_binding));
        bytes = TRP_MAX(bytes, own);
    }
    binding->room.end += (int64_t)bytes;
}

trp_status trp_attention_bind(void *opaque, const trp_launch *const *launches, void *memory,
                              size_t *out_workspace, trp_error *error)
{
    (void)error;
    const trp_attention_kernel *kernel = opaque;
    const trp_cpu_device *device = kernel->base.device;
    const int64_t lanes = device->isa->routines->lanes;
    trp_attention_binding *binding = memset(memory, 0, sizeof *binding);
    for (int axis = 0; axis < launches[2]->area.rank; axis++)
        if (launches[2]->area.dims[axis] == 0)
            return TRP_OK;
    describe(launches, lanes, binding);
    trp_bind_scores(&kernel->form, launches[0], &binding->scores);

    binding->has_few_rows = binding->head_rows <= TRP_ATTENTION_FEW_ROWS;
    binding->rounds = kernel->may_round && device->isa->routines->has_fast_int16 &&
                      binding->head_rows >= TRP_ATTENTION_WORTH_ROUNDING &&
                      binding->keys >= TRP_ATTENTION_WORTH_ROUNDING &&
                      binding->depth >= TRP_ATTENTION_WORTH_ROUNDING &&
                      binding->depth <= MOST_ROUNDED_DEPTH;
    const int64_t tile_rows = binding->has_few_rows ? TRP_ATTENTION_FEW_ROWS
                                                    : lanes * device->isa->routines->panel_vectors;
    binding->tiles = trp_cpu_ceil_div(binding->head_rows, tile_rows);
    binding->room.tile_bytes =
        TRP_ATTENTION_TILE_HEADER +
        trp_capped_product(4 * tile_rows, binding->depth_pitch + binding->width_pitch);
    cut_keys(binding, lanes);
    cut_rows(kernel, binding, tile_rows);
    place_scratch(binding, tile_rows, lanes);
    bind_epilogues(kernel, launches, binding);
    trp_cpu_declare_scratch(device, binding->room.end, binding->shares);
    if (binding->pieces > 1)
        *out_workspace =
            (size_t)trp_capped_product(binding->pieces * binding->heads * binding->head_rows * 4,
                                       binding->width_pitch + lanes);
    return TRP_OK;
}
