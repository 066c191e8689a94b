/* Decision trees, for a block of rows at a time. No branch depends on a test's outcome.
 *
 * A small tree is swept: every node is tested for a vector of rows, which needs no gather. Other
 * trees, and all trees when there are few rows, are walked: many pairs of a tree and a row each
 * take a step in turn, so that their loads overlap.
 *
 * Either way a row's values are combined in the order of the trees, so its result does not depend
 * on the other rows or on the workers. */
#include "families.h"
#include "trees/trees.h"
#include "tuning.h"
#include "vector.h"

/* Pairs that walk together. They fit in a first-level cache beside the keys. */
#define WALKERS 512
/* Vectors of rows that share a node's loads. */
#define SWEEP_VECTORS 4

typedef struct forest_kernel {
    trp_cpu_kernel base;
    trp_packed_forest forest;
    trp_scalar_op combine;
} forest_kernel;

typedef struct forest_plan {
    int64_t rows, targets, block_rows, tiles;
    int64_t row_stride, feature_stride;
    int64_t scratch_bytes;
} forest_plan;

/* A walker's place is its row, and above that its position in `leaves`. */
#define ROW_BITS 8
#define ROW_MASK ((1 << ROW_BITS) - 1)
_Static_assert(TRP_TREE_MAX_BLOCK_ROWS <= 1 << ROW_BITS, "a place must hold any row of a block");

/* With room for a whole vector past the last. */
typedef struct walkers {
    int32_t nodes[WALKERS + TRP_LANES], places[WALKERS + TRP_LANES];
} walkers;

typedef struct block_scratch {
    walkers walking, arrived;
    int32_t leaves[WALKERS]; /* [tree, row] */
    int32_t keys[];          /* [column, stride] */
} block_scratch;

typedef struct block {
    const forest_kernel *kernel;
    block_scratch *scratch;
    int64_t rows, stride, targets;
    const double *values;
    double *y;
} block;

/* Whether vectors of rows would be full enough to pay. */
static bool fills_vectors(int64_t rows)
{
    return rows >= TRP_LANES / 2;
}

static int64_t key_stride(int64_t rows)
{
    return fills_vectors(rows) ? trp_cpu_round_up(rows, TRP_LANES) : rows;
}

static void make_keys(const block *work, const forest_plan *plan, const float *x)
{
    const trp_packed_forest *forest = &work->kernel->forest;
    const int32_t infinity = 0x7f800000;
    const int64_t rows = work->rows, stride = work->stride, step = plan->row_stride;
    int32_t *keys = work->scratch->keys;
    for (int64_t i = 0; i < forest->counts.columns; i++, keys += stride) {
        const trp_tree_column column = forest->columns[i];
        const float *from = x + column.feature * plan->feature_stride;
        for (int64_t row = 0; row < rows; row++)
            memcpy(&keys[row], &from[row * step], sizeof *keys);
        if (!fills_vectors(rows)) {
            for (int64_t row = 0; row < rows; row++)
                keys[row] =
                    (keys[row] & INT32_MAX) > infinity ? column.nan_key : TRP_KEY_OF(keys[row]);
            continue;
        }
        for (int64_t row = 0; row < stride; row += TRP_LANES) {
            const vi bits = (vi)vf_load(&keys[row]) & (vi_iota() < (int32_t)(rows - row));
            const vi is_nan = (bits & INT32_MAX) > infinity;
            vf_store(&keys[row], (vf)((is_nan & column.nan_key) | (~is_nan & TRP_KEY_OF(bits))));
        }
    }
}

TRP_INLINE vi after_test(vi leaves, vi keys, const trp_sweep_node *node)
{
#if defined TRP_X86 && TRP_LANES == 16
    const __mmask16 passes = _mm512_cmpgt_epi32_mask((__m512i)keys, _mm512_set1_epi32(node->key));
    const __mmask16 moves =
        _mm512_mask_cmpeq_epi32_mask(passes, (__m512i)leaves, _mm512_set1_epi32(node->from));
    return (vi)_mm512_mask_mov_epi32((__m512i)leaves, moves, _mm512_set1_epi32(node->to));
#else
    return leaves ^ ((keys > node->key) & (leaves == node->from) & (node->from ^ node->to));
#endif
}

TRP_INLINE void sweep_rows(const block *work, const trp_packed_tree *tree, int64_t row, int vectors)
{
    const trp_sweep_node *node = work->kernel->forest.sweep_nodes + tree->first_sweep_node;
    const int32_t *keys = work->scratch->keys + row;
    vi leaves[2 * SWEEP_VECTORS];
    TRP_UNROLL
    for (int i = 0; i < vectors; i++)
        leaves[i] = (vi){0} + node->from;
    for (const trp_sweep_node *end = node + tree->sweep_length; node < end; node++) {
        const int32_t *column = keys + node->column * work->stride;
        TRP_UNROLL
        for (int i = 0; i < vectors; i++)
            leaves[i] = after_test(leaves[i], (vi)vf_load(column + i * TRP_LANES), node);
    }
    TRP_UNROLL
    for (int i = 0; i < vectors; i++)
        vf_store(work->scratch->leaves + row + i * TRP_LANES, (vf)leaves[i]);
}

static void sweep(const block *work, const trp_packed_tree *tree)
{
    int64_t row = 0;
    for (; row + 2 * SWEEP_VECTORS * TRP_LANES <= work->stride;
         row += 2 * SWEEP_VECTORS * TRP_LANES)
        sweep_rows(work, tree, row, 2 * SWEEP_VECTORS);
    for (; row + SWEEP_VECTORS * TRP_LANES <= work->stride; row += SWEEP_VECTORS * TRP_LANES)
        sweep_rows(work, tree, row, SWEEP_VECTORS);
    switch ((work->stride - row) / TRP_LANES) {
    case 3:
        sweep_rows(work, tree, row, 3);
        break;
    case 2:
        sweep_rows(work, tree, row, 2);
        break;
    case 1:
        sweep_rows(work, tree, row, 1);
        break;
    default:
        break;
    }
}

/* No store's address depends on a load here, so the processor runs many steps at once. */
TRP_INLINE void step_all(const block *work, int count, bool is_one_row)
{
    const trp_packed_node *nodes = work->kernel->forest.nodes;
    const int32_t *keys = work->scratch->keys;
    walkers *all = &work->scratch->walking;
    const int64_t stride = work->stride;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        const trp_packed_node *node = &nodes[all->nodes[i]];
        const int64_t at =
            is_one_row ? node->column : node->column * stride + (all->places[i] & ROW_MASK);
        all->nodes[i] = node->next[keys[at] > node->key];
    }
}

/* Moves those that are at a leaf to the end of `arrived`. Returns how many still walk. */
static int set_aside(block_scratch *scratch, int count, int arrived)
{
    walkers *walking = &scratch->walking, *done = &scratch->arrived;
    int kept = 0;
    for (int first = 0; first < count; first += TRP_LANES) {
        const vi nodes = (vi)vf_load(&walking->nodes[first]);
        const vi places = (vi)vf_load(&walking->places[first]);
        const int lanes = TRP_MIN(count - first, TRP_LANES);
#if defined TRP_X86 && TRP_LANES == 16
        const __mmask16 valid = (__mmask16)((1U << lanes) - 1);
        const __mmask16 ends = _mm512_movepi32_mask((__m512i)nodes) & valid, goes = ends ^ valid;
        vf_store(&walking->nodes[kept], _mm512_maskz_compress_ps(goes, (vf)nodes));
        vf_store(&walking->places[kept], _mm512_maskz_compress_ps(goes, (vf)places));
        vf_store(&done->nodes[arrived], _mm512_maskz_compress_ps(ends, (vf)nodes));
        vf_store(&done->places[arrived], _mm512_maskz_compress_ps(ends, (vf)places));
        kept += __builtin_popcount(goes);
        arrived += __builtin_popcount(ends);
#else
        if (lanes == TRP_LANES && !vi_any(nodes < 0)) {
            vf_store(&walking->nodes[kept], (vf)nodes);
            vf_store(&walking->places[kept], (vf)places);
            kept += TRP_LANES;
            continue;
        }
        TRP_UNROLL
        for (int lane = 0; lane < TRP_LANES; lane++) {
            walking->nodes[kept] = done->nodes[arrived] = nodes[lane];
            walking->places[kept] = done->places[arrived] = places[lane];
            kept += (lane < lanes) & (nodes[lane] >= 0);
            arrived += (lane < lanes) & (nodes[lane] < 0);
        }
#endif
    }
    return kept;
}

/* False if the launch must stop. */
static bool walk(const block *work, const trp_packed_tree *trees, int64_t count)
{
    block_scratch *scratch = work->scratch;
    const int rows = (int)work->rows, total = (int)count * rows;
    if (rows == 1) {
        for (int i = 0; i < total; i++) {
            scratch->walking.nodes[i] = trees[i].root;
            scratch->walking.places[i] = i << ROW_BITS;
        }
    }
    for (int tree = 0; rows > 1 && tree < count; tree++) {
        for (int row = 0; row < rows; row += TRP_LANES) {
            const int first = tree * rows + row;
            vf_store(&scratch->walking.nodes[first], (vf)((vi){0} + trees[tree].root));
            vf_store(&scratch->walking.places[first],
                     (vf)((vi_iota() + first) << ROW_BITS | (vi_iota() + row)));
        }
    }
    for (int left = total; (left = set_aside(scratch, left, total - left)) > 0;) {
        if (trp_cpu_must_stop(work->kernel->base.device, (int64_t)left * TRP_TREE_STEP_CYCLES))
            return false;
        if (rows == 1)
            step_all(work, left, true);
        else
            step_all(work, left, false);
    }
    for (int i = 0; i < total; i++)
        scratch->leaves[scratch->arrived.places[i] >> ROW_BITS] = scratch->arrived.nodes[i];
    return true;
}

static void combine_tree(const block *work, const trp_packed_tree *tree, const int32_t *leaves)
{
    const trp_scalar_op combine = work->kernel->combine;
    const int64_t rows = work->rows, targets = work->targets, width = tree->target_count;
    const double *restrict values = work->values;
    double *restrict y = work->y + tree->first_target;
    if (combine == TRP_OP_ADD && width == 1) {
        for (int64_t row = 0; row < rows; row++)
            y[row * targets] += values[~leaves[row]];
        return;
    }
    for (int64_t row = 0; row < rows; row++, y += targets) {
        const double *leaf = values + ~leaves[row];
        if (combine == TRP_OP_ADD)
            for (int64_t i = 0; i < width; i++)
                y[i] += leaf[i];
        else
            for (int64_t i = 0; i < width; i++)
                y[i] = (combine == TRP_OP_MIN ? leaf[i] < y[i] : leaf[i] > y[i]) ? leaf[i] : y[i];
    }
}

static void combine_trees(const block *work, const trp_packed_tree *trees, int64_t count)
{
    const int32_t *leaves = work->scratch->leaves;
    if (work->rows * work->targets == 1 && work->kernel->combine == TRP_OP_ADD) {
        double total = *work->y; /* Through memory, each sum would wait for the last. */
        for (int64_t i = 0; i < count; i++)
            total += work->values[~leaves[i]];
        *work->y = total;
        return;
    }
    for (int64_t i = 0; i < count; i++)
        combine_tree(work, &trees[i], leaves + i * work->rows);
}

static void predict(const block *work)
{
    const trp_packed_forest *forest = &work->kernel->forest;
    const trp_packed_tree *tree = forest->trees, *end = tree + forest->counts.trees;
    const bool sweeps = fills_vectors(work->rows);
    for (int64_t count; tree < end; tree += count) {
        count = 1;
        if (sweeps && tree->sweep_length) {
            sweep(work, tree);
        } else {
            const int64_t most = TRP_MIN(WALKERS / work->rows, end - tree);
            for (count = sweeps ? 1 : most; count < most && !tree[count].sweep_length;)
                count++;
            if (!walk(work, tree, count))
                return;
        }
        combine_trees(work, tree, count);
        const int64_t cycles =
            count * work->rows * tree->target_count + tree->sweep_length * work->stride / TRP_LANES;
        if (trp_cpu_must_stop(work->kernel->base.device, cycles))
            return;
    }
}

static void run_block(void *context, size_t tile, size_t worker)
{
    (void)worker;
    const trp_call *call = context;
    const forest_kernel *kernel = call->kernel;
    const forest_plan *plan = call->binding;
    const int64_t first = (int64_t)tile * plan->block_rows;
    const int64_t rows = TRP_MIN(plan->block_rows, plan->rows - first);
    const block work = {
        kernel,
        (block_scratch *)trp_cpu_scratch(kernel->base.device, tile, plan->scratch_bytes, NULL),
        rows,
        key_stride(rows),
        plan->targets,
        trp_cpu_address(call->buffers[TRP_TREES_VALUES]),
        (double *)trp_cpu_address(call->buffers[TRP_TREES_Y]) + first * plan->targets};
    if (!work.scratch)
        return;
    const double start = kernel->combine == TRP_OP_ADD   ? 0
                         : kernel->combine == TRP_OP_MIN ? __builtin_inf()
                                                         : -__builtin_inf();
    for (int64_t i = 0; i < rows * plan->targets; i++)
        work.y[i] = start;
    if (kernel->forest.counts.columns)
        make_keys(&work, plan,
                  (const float *)trp_cpu_address(call->buffers[TRP_TREES_X]) +
                      first * plan->row_stride);
    predict(&work);
}

static trp_status launch(const trp_call *call)
{
    const forest_plan *plan = call->binding;
    trp_cpu_parallel_for(((const trp_cpu_kernel *)call->kernel)->device, (size_t)plan->tiles,
                         run_block, (void *)call);
    return TRP_OK;
}

static trp_status bind(void *opaque, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    (void)out_workspace;
    (void)error;
    const forest_kernel *kernel = opaque;
    const trp_tree_counts *counts = &kernel->forest.counts;
    const trp_operand *x = &launches[0]->operands[TRP_TREES_X];
    const int64_t rows = x->dims[0], row_bytes = counts->columns * (int64_t)sizeof(int32_t);
    const double cycles = (double)rows * counts->steps * TRP_TREE_LEAST_STEP_CYCLES;
    const int64_t sharers = trp_task_goal(kernel->base.device, cycles);
    int64_t block_rows =
        TRP_MIN(trp_cpu_ceil_div(rows, sharers), TRP_TREE_MAX_KEY_BYTES / (row_bytes + 1));
    block_rows = key_stride(TRP_MIN(TRP_MAX(block_rows, 1), TRP_TREE_MAX_BLOCK_ROWS));
    forest_plan *plan = binding;
    *plan = (forest_plan){rows,
                          launches[0]->operands[TRP_TREES_Y].dims[1],
                          block_rows,
                          trp_cpu_ceil_div(rows, block_rows),
                          x->strides[0],
                          x->strides[1],
                          (int64_t)sizeof(block_scratch) + block_rows * row_bytes};
    trp_cpu_declare_scratch(kernel->base.device, plan->scratch_bytes, plan->tiles);
    return TRP_OK;
}

static bool supports(const trp_launch *given)
{
    return given->primitive == TRP_PRIM_TREES;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    forest_kernel made = {.combine = launches[0]->combine};
    trp_status status = trp_pack_forest(device, launches[0], TRP_LANES, &made.forest, error);
    if (status != TRP_OK)
        return status;
    out->kernel = trp_cpu_alloc(device, sizeof made);
    if (!out->kernel)
        return trp_cpu_fail_nomem(error);
    memcpy(out->kernel, &made, sizeof made);
    out->binding_size = sizeof(forest_plan);
    out->unused_operands = 1U << TRP_TREES_RECORDS;
    out->method = made.forest.counts.sweep_nodes ? "sweep" : "walk";
    return TRP_OK;
}

const trp_cpu_family TRP_ISA(trees_family) = {supports, prepare, NULL, bind, launch};
