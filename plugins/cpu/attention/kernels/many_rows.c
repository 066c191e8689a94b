/* Attention for many rows, whose time is that of the products. Rows lie along the lanes, so the
 * softmax never looks across a vector. A block of keys and values is made ready once, and then
 * meets each tile of the stripe. */
#include "attention/kernels/products.h"
#include "denormals.h"
#include "gemm/kernels/integer.h"

#define TILE_ROWS (PANEL_VECTORS * TRP_LANES)

/* Its queries as [depth][vectors], then its sums as [width][vectors], follow in scratch. Lanes past
 * the last row repeat it. */
typedef struct tile {
    trp_range rows;
    int64_t vectors;
    trp_range seen_by_any, seen_by_all;
    bool is_rounded, shares_mask, has_sums;
    vf *queries, *sums;
    vf largest[PANEL_VECTORS], weights[PANEL_VECTORS], query_scales[PANEL_VECTORS];
    vi first[PANEL_VECTORS], end[PANEL_VECTORS]; /* Of its keys, from the task's first. */
    trp_row_mask masks[TILE_ROWS];
} tile;
_Static_assert(sizeof(tile) <= TRP_ATTENTION_TILE_HEADER, "the plan leaves room for a tile");

typedef struct block {
    trp_range range;
    bool is_ready;
    trp_matrix_view keys, values;         /* In f32. */
    const float *key_pairs, *value_pairs; /* NULL unless they were rounded. */
    const float *key_scales, *value_scales;
    trp_matrix_view upcoming[2];
} block;

static tile *tile_at(const trp_attention_task *task, int64_t index)
{
    return room_at(task, task->binding->room.tiles + index * task->binding->room.tile_bytes);
}

/* Column i of `from`, which has `rows` rows `pitch` apart, becomes row i of `to`. */
static void transpose(const void *from, int64_t rows, int64_t columns, int64_t pitch, void *to,
                      int64_t to_pitch)
{
    TRP_ISA(copy)(&(trp_matrix_view){from, TRP_F32, columns, rows, 1, pitch}, to, to_pitch);
}

/* Returns whether it rounded them. */
static bool load_queries(const trp_attention_task *task, tile *own, bool rounds, vf *to)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t lanes = own->vectors * TRP_LANES, pitch = binding->depth_pitch;
    float *rows = room_at(task, binding->room.rows), *pairs = room_at(task, binding->room.queries);
    TRP_ISA(gather_queries)(task, own->rows, lanes, rows);
    rounds =
        rounds && TRP_ISA(round_rows)(&(trp_matrix_view){rows, TRP_F32, lanes, pitch, pitch, 1},
                                      pairs, pitch / 2, (float *)own->query_scales);
    const int64_t columns = rounds ? pitch / 2 : pitch;
    transpose(rounds ? pairs : rows, lanes, columns, columns, to, lanes);
    return rounds;
}

static void open_tile(const trp_attention_task *task, int64_t index)
{
    const trp_attention_binding *binding = task->binding;
    const trp_score_form *form = &task->kernel->form;
    tile *own = tile_at(task, index);
    own->rows = rows_of_tile(binding, task->tiles.first + index);
    own->rows.first += task->head * binding->head_rows;
    own->vectors = trp_cpu_ceil_div(own->rows.count, TRP_LANES);
    own->queries = trp_offset_by(own, TRP_ATTENTION_TILE_HEADER);
    own->sums = own->queries + binding->depth_pitch * own->vectors;
    own->has_sums = false;
    UNROLLED(v, PANEL_VECTORS) {
        own->largest[v] = vf_splat(-FLT_MAX);
        own->weights[v] = (vf){0};
    }
    own->seen_by_all = task->keys;
    own->seen_by_any = trp_has_bounds(form) ? (trp_range){0} : task->keys;
    for (int64_t i = 0; trp_has_bounds(form) && i < own->vectors * TRP_LANES; i++) {
        const int64_t row = own->rows.first + TRP_MIN(i, own->rows.count - 1);
        const trp_range seen =
            trp_visible_keys(form, &binding->scores, task->buffers, row, task->keys);
        own->first[i / TRP_LANES][i % TRP_LANES] = (int32_t)(seen.first - task->keys.first);
        own->end[i / TRP_LANES][i % TRP_LANES] = (int32_t)(end_of(seen) - task->keys.first);
        own->seen_by_any = hull_of(own->seen_by_any, seen);
        own->seen_by_all = overlap_of(own->seen_by_all, seen);
    }
    own->shares_mask = true;
    for (int64_t i = 0; binding->scores.has_mask && i < own->vectors * TRP_LANES; i++) {
        own->masks[i] = TRP_ISA(row_mask)(task, own->rows.first + TRP_MIN(i, own->rows.count - 1));
        own->shares_mask &=
            own->masks[i].bias == own->masks->bias && own->masks[i].visible == own->masks->visible;
    }
    if (own->seen_by_any.count > 0)
        own->is_rounded = load_queries(task, own, binding->rounds, own->queries);
}

static void close_tile(const trp_attention_task *task, const tile *own)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t lanes = own->vectors * TRP_LANES, pitch = binding->width_pitch + TRP_LANES;
    float *sums = room_at(task, binding->room.rows);
    if (!own->has_sums || binding->width < binding->width_pitch)
        memset(sums, 0, (size_t)(lanes * pitch) * sizeof *sums);
    if (own->has_sums)
        transpose(own->sums, binding->width, lanes, lanes, sums, pitch);
    for (int64_t i = 0; i < own->rows.count; i++) {
        float *last = sums + i * pitch + binding->width_pitch;
        last[TRP_LARGEST_SCORE] = own->largest[i / TRP_LANES][i % TRP_LANES];
        last[TRP_TOTAL_WEIGHT] = own->weights[i / TRP_LANES][i % TRP_LANES];
    }
    TRP_ISA(deliver_sums)(task, own->rows, sums);
}

/* Rows that lie far apart would evict each other while the products go over them again and again.
 */
static trp_matrix_view as_f32(trp_matrix_view rows, bool is_read_once, float *room, int64_t pitch)
{
    const bool stays = rows.dtype == TRP_F32 && rows.column_stride == 1 &&
                       (is_read_once || rows.row_stride == rows.columns);
    return stays ? rows : copy_of(rows, room, pitch);
}

/* A block's values share their scales, so a long one would cost the others their accuracy, even for
 * queries from which it is hidden. Zeros lose nothing. */
static bool have_like_lengths(const trp_matrix_view *values)
{
    float least = INFINITY, most = 0;
    for (int64_t key = 0; key < values->rows; key++) {
        const float *row = (const float *)values->elements + key * values->row_stride;
        vf squares = {0};
        for (int64_t i = 0; i < values->columns; i += TRP_LANES) {
            const vf x = load_lanes(row + i, TRP_MIN(values->columns - i, TRP_LANES));
            squares = vf_fma(x, x, squares);
        }
        const float sum = vf_sum(squares);
        least = sum > 0 ? TRP_MIN(least, sum) : least;
        most = TRP_MAX(most, sum);
    }
    return most / (TRP_ATTENTION_VALUE_SPREAD * TRP_ATTENTION_VALUE_SPREAD) <= least;
}

static void make_ready(const trp_attention_task *task, block *all)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t depth = binding->depth_pitch, width = binding->width_pitch;
    all->is_ready = true;
    all->keys = as_f32(block_of(task->key, all->range), binding->rounds,
                       room_at(task, binding->room.keys), depth);
    all->values = as_f32(block_of(task->value, all->range), binding->rounds,
                         room_at(task, binding->room.values), width);
    if (!binding->rounds)
        return;
    float *keys = room_at(task, binding->room.rounded_keys),
          *values = room_at(task, binding->room.rounded_values);
    all->key_scales = keys;
    all->value_scales = values;
    if (TRP_ISA(round_rows)(&all->keys, keys + BLOCK_KEYS, depth / 2, keys))
        all->key_pairs = keys + BLOCK_KEYS;
    if (have_like_lengths(&all->values) &&
        TRP_ISA(round_columns)(&all->values, values + width, width, values))
        all->value_pairs = values + width;
}

static trp_lane_product new_product(const trp_attention_task *task, const tile *own)
{
    trp_lane_product product = {.vectors = own->vectors, .upcoming.dtype = TRP_F32};
#ifdef TRP_VNNI
    product.has_vnni = task->kernel->base.device->features & TRP_VNNI;
#else
    (void)task;
#endif
    return product;
}

static void multiply_keys(const trp_attention_task *task, tile *own, block *all, trp_range keys,
                          vf *scores)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t skipped = keys.first - all->range.first;
    trp_lane_product product = new_product(task, own);
    product.b = own->queries;
    product.c = scores;
    product.rows = keys.count;
    product.depth_stride = 1;
    if (all->upcoming[0].column_stride == 1)
        product.upcoming = all->upcoming[0];
    all->upcoming[0] = all->upcoming[1];
    all->upcoming[1].column_stride = 0;
    if (own->is_rounded && all->key_pairs) {
        product.row_stride = binding->depth_pitch / 2;
        product.a = all->key_pairs + skipped * product.row_stride;
        product.depth = trp_cpu_ceil_div(binding->depth, 2);
        product.row_scales = all->key_scales + skipped;
        product.lane_scales = own->query_scales;
        TRP_ISA(multiply_lanes)(&product);
        return;
    }
    if (own->is_rounded) {
        product.b = room_at(task, binding->room.queries);
        load_queries(task, own, false, (vf *)product.b);
    }
    if (binding->depth == 0)
        memset(scores, 0, (size_t)(keys.count * own->vectors) * sizeof *scores);
    vf ones[PANEL_VECTORS];
    UNROLLED(v, PANEL_VECTORS)
        ones[v] = vf_splat(1);
    product.row_stride = all->keys.row_stride;
    for (int64_t k = 0; k < binding->depth; k += TRP_SUM_TERMS) {
        product.a = trp_offset_by(all->keys.elements, 4 * (skipped * product.row_stride + k));
        product.depth = TRP_MIN(binding->depth - k, TRP_SUM_TERMS);
        TRP_ISA(multiply_lanes)(&product);
        product.b += product.depth * own->vectors;
        product.kept = ones;
    }
}

static void run_epilogue(const trp_attention_task *task, const tile *own, trp_range keys,
                         vf *scores)
{
    const int64_t lanes = own->vectors * TRP_LANES;
    float *raw = room_at(task, task->binding->room.raw_scores),
          *final = room_at(task, task->binding->room.final_scores);
    transpose(scores, keys.count, lanes, lanes, raw, BLOCK_KEYS);
    TRP_ISA(finish_scores)(task, own->rows, keys, raw, final);
    transpose(final, own->rows.count, keys.count, BLOCK_KEYS, scores, lanes);
}

static void apply_masks(const trp_score_form *form, const tile *own, trp_range keys, vf *scores)
{
    const int64_t vectors = own->vectors;
    for (int64_t key = 0; key < keys.count; key += TRP_LANES) {
        const int64_t count = TRP_MIN(keys.count - key, TRP_LANES);
        vf square[TRP_LANES];
        for (int64_t v = 0; v < vectors; v++) {
            if (!own->shares_mask) {
                UNROLLED(i, TRP_LANES)
                    square[i] =
                        mask_at(form, own->masks[v * TRP_LANES + i], keys.first + key, count);
                vf_transpose(square);
            } else if (v == 0) {
                const vf mask = mask_at(form, *own->masks, keys.first + key, count);
                UNROLLED(i, TRP_LANES)
                    square[i] = vf_splat(mask[i]);
            }
            vf *at = scores + key * vectors + v;
            UNROLLED(i, TRP_LANES)
                if (i < count)
                    at[i * vectors] = masked(at[i * vectors], square[i]);
        }
    }
}

static void apply_bounds(const trp_attention_task *task, const tile *own, trp_range keys,
                         vf *scores)
{
    for (int64_t key = keys.first; key < end_of(keys); key++, scores += own->vectors) {
        if (key >= own->seen_by_all.first && key < end_of(own->seen_by_all))
            continue;
        const int32_t at = (int32_t)(key - task->keys.first);
        for (int64_t v = 0; v < own->vectors; v++)
            scores[v] = vf_select((own->first[v] <= at) & (own->end[v] > at), scores[v],
                                  vf_splat(-INFINITY));
    }
}

/* Turns scores into weights, and sets what earlier blocks now weigh. With `scales`, the weights are
 * then rounded, in pairs of keys. A NaN need not survive the search for the largest, since it
 * reaches its row by the total. */
TRP_INLINE void weigh(int vectors, tile *own, vf *scores, int64_t keys, vf *kept, vf *scales)
{
    vf largest[PANEL_VECTORS], totals[PANEL_VECTORS], squares[PANEL_VECTORS];
    vf *const end = scores + keys * vectors;
    UNROLLED(v, vectors) {
        largest[v] = own->largest[v];
        totals[v] = squares[v] = (vf){0};
    }
    for (vf *at = scores; at < end; at += vectors)
        UNROLLED(v, vectors)
            largest[v] = vf_above(at[v], largest[v]);
    for (vf *at = scores; at < end; at += vectors) {
        UNROLLED(v, vectors) {
            at[v] = weight_of(at[v] - largest[v]);
            totals[v] += at[v];
            if (scales)
                squares[v] = vf_fma(at[v], at[v], squares[v]);
        }
    }
    UNROLLED(v, vectors) {
        kept[v] = weight_of(own->largest[v] - largest[v]);
        own->largest[v] = largest[v];
        own->weights[v] = vf_fma(own->weights[v], kept[v], totals[v]);
    }
    if (!scales)
        return;
    /* Weights too small to measure are nothing beside the row's largest, which is 1. */
    vf factors[PANEL_VECTORS];
    UNROLLED(v, vectors) {
        const vf length = vf_sqrt(squares[v]);
        scales[v] = length / ROUNDED_LENGTH;
        factors[v] = vf_select(is_measurable(squares[v]), ROUNDED_LENGTH / length, (vf){0});
        if (keys % 2)
            end[v] = (vf){0};
    }
    for (vf *at = scores, *to = scores; at < end; at += 2 * vectors, to += vectors)
        UNROLLED(v, vectors)
            to[v] = rounded_pairs(at[v], at[vectors + v], factors[v]);
}

static void mix_values(const trp_attention_task *task, tile *own, const block *all, trp_range keys,
                       vf *scores, bool may_hide)
{
    const int64_t skipped = keys.first - all->range.first;
    vf kept[PANEL_VECTORS] = {0}, scales[PANEL_VECTORS];
    UNROLLED(i, PANEL_VECTORS) {
        if (own->vectors == i + 1 && all->value_pairs)
            weigh((int)i + 1, own, scores, keys.count, kept, scales);
        else if (own->vectors == i + 1)
            weigh((int)i + 1, own, scores, keys.count, kept, NULL);
    }
    const trp_matrix_view values = block_of(all->values, (trp_range){skipped, keys.count});
    if (may_hide && !all->value_pairs && !TRP_ISA(are_finite)(&values)) {
        const int64_t lanes = own->vectors * TRP_LANES;
        if (!own->has_sums)
            memset(own->sums, 0, (size_t)(values.columns * own->vectors) * sizeof(vf));
        for (int64_t i = 0; i < own->rows.count; i++)
            TRP_ISA(mix_seen_values)
        (&values, (float *)scores + i, kept[i / TRP_LANES][i % TRP_LANES], (float *)own->sums + i,
         lanes);
        own->has_sums = true;
        return;
    }
    trp_lane_product product = new_product(task, own);
    product.b = scores;
    product.c = own->sums;
    product.kept = own->has_sums ? kept : NULL;
    product.rows = task->binding->width;
    product.row_stride = 1;
    if (all->value_pairs) {
        product.depth_stride = task->binding->width_pitch;
        product.a = all->value_pairs + skipped / 2 * product.depth_stride;
        product.depth = trp_cpu_ceil_div(keys.count, 2);
        product.row_scales = all->value_scales;
        product.lane_scales = scales;
    } else {
        product.depth_stride = values.row_stride;
        product.a = values.elements;
        product.depth = keys.count;
    }
    TRP_ISA(multiply_lanes)(&product);
    own->has_sums = true;
}

static void attend_block(const trp_attention_task *task, tile *own, block *all)
{
    const trp_attention_binding *binding = task->binding;
    const trp_score_form *form = &task->kernel->form;
    trp_range keys = overlap_of(own->seen_by_any, all->range);
    if (keys.count <= 0)
        return;
    /* Rounded values come in pairs. */
    if (binding->rounds && (keys.first - all->range.first) % 2)
        keys = (trp_range){keys.first - 1, keys.count + 1};
    trp_mask_effect effect = TRP_MASK_CLEAR;
    if (binding->scores.has_mask)
        effect =
            TRP_ISA(mask_effect)(form, own->masks, own->shares_mask ? 1 : own->rows.count, keys);
    bool matters = effect < TRP_MASK_LOW;
    for (int64_t v = 0; effect == TRP_MASK_LOW && v < own->vectors; v++)
        matters |= vi_any(own->largest[v] < TRP_UNMASKED_SCORE);
    if (!matters)
        return;

    if (!all->is_ready)
        make_ready(task, all);
    vf *scores = room_at(task, binding->room.scores);
    multiply_keys(task, own, all, keys, scores);
    if (!binding->scores.is_known)
        run_epilogue(task, own, keys, scores);
    if (effect != TRP_MASK_CLEAR)
        apply_masks(form, own, keys, scores);
    const bool is_bounded = overlap_of(keys, own->seen_by_all).count < keys.count;
    if (is_bounded)
        apply_bounds(task, own, keys, scores);
    mix_values(task, own, all, keys, scores,
               is_bounded || effect != TRP_MASK_CLEAR || !binding->scores.is_known);
}

void TRP_ISA(attend_many_rows)(const trp_attention_task *task)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t cycles =
        BLOCK_KEYS * PANEL_VECTORS * ((binding->depth + binding->width) / 2 + TRP_SOFTMAX_CYCLES);
    trp_range seen = {0};
    for (int64_t i = 0; i < task->tiles.count; i++) {
        open_tile(task, i);
        seen = hull_of(seen, tile_at(task, i)->seen_by_any);
    }
    for (int64_t key = task->keys.first; key < end_of(seen); key += BLOCK_KEYS) {
        const trp_range next = overlap_of(seen, (trp_range){key + BLOCK_KEYS, BLOCK_KEYS});
        block all = {overlap_of(seen, (trp_range){key, BLOCK_KEYS}),
                     .upcoming = {block_of(task->key, next), block_of(task->value, next)}};
        for (int64_t i = 0; all.range.count > 0 && i < task->tiles.count; i++) {
            if (trp_cpu_must_stop(task->kernel->base.device, cycles))
                return;
            const uint64_t flags = trp_denormals_flush();
            attend_block(task, tile_at(task, i), &all);
            trp_denormals_restore(flags);
        }
    }
    for (int64_t i = 0; i < task->tiles.count; i++)
        close_tile(task, tile_at(task, i));
}
