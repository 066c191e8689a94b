/* Attention for a few rows, as in decoding, whose time is that of reading the keys and values. They
 * are read where they lie, and a row's scores have keys along the lanes. */
#include "attention/kernels/tasks.h"
#include "denormals.h"

#define ROWS_AT_ONCE 4

typedef struct row_state {
    trp_range visible;
    float largest, kept; /* The second is what earlier blocks now weigh. */
    vf weights;
} row_state;

/* The operand itself if its rows are whole vectors of f32 or f16, and else a padded copy. */
static trp_matrix_view readable(trp_matrix_view block, float *room, int64_t pitch)
{
    if (block.column_stride == 1 && block.columns == pitch && block.dtype != TRP_BF16)
        return block;
    for (int64_t row = 1; row <= block.rows; row++)
        vf_store(room + row * pitch - TRP_LANES, (vf){0});
    return copy_of(block, room, pitch);
}

/* Rows that will be read soon. */
typedef struct upcoming {
    const char *row;
    int64_t stride, bytes;
} upcoming;

static upcoming upcoming_from(trp_matrix_view all, int64_t key)
{
    const int64_t size = trp_cpu_dtype_size(all.dtype);
    return (upcoming){block_of(all, (trp_range){key}).elements, all.row_stride * size,
                      all.column_stride == 1 ? all.columns * size : 0};
}

TRP_INLINE void fetch_row(upcoming *next)
{
    for (int64_t at = 0; at < next->bytes; at += TRP_CACHE_LINE)
        prefetch(trp_offset_by(next->row, at));
    next->row = trp_offset_by(next->row, next->stride);
}

/* A query's products with `count` keys, up to one for each lane. */
TRP_INLINE vf dot_products(trp_dtype dtype, const float *query, int64_t depth, const char *keys,
                           int64_t stride, int64_t count)
{
    vf sums[TRP_LANES];
    tile_clear(1, TRP_LANES, sums);
    for (int64_t k = 0; k < depth; k += TRP_LANES) {
        const vf part = vf_load(query + k);
        const char *key = keys + k * trp_cpu_dtype_size(dtype);
        UNROLLED(i, TRP_LANES) {
            sums[i] = vf_fma(load_widened(key, dtype), part, sums[i]);
            key = trp_offset_by(key, i + 1 < count ? stride : 0);
            KEEP_IN_REGISTER(key);
        }
    }
    return fold_lanes(sums, vf_add);
}

TRP_INLINE void score_keys(trp_dtype dtype, const trp_attention_task *task,
                           const trp_matrix_view *keys, upcoming next, float *scores)
{
    const float *queries = room_at(task, task->binding->room.queries);
    const int64_t depth = task->binding->depth_pitch, rows = task->rows.count;
    const int64_t stride = keys->row_stride * trp_cpu_dtype_size(dtype);
    for (int64_t key = 0; key < keys->rows; key += TRP_LANES) {
        const char *first = trp_offset_by(keys->elements, key * stride);
        const int64_t left = keys->rows - key;
        for (int64_t row = 0, fetched = 0; row < rows; row++) {
            const float *query = queries + row * depth;
            vf_store(scores + row * BLOCK_KEYS + key,
                     left >= TRP_LANES ? dot_products(dtype, query, depth, first, stride, TRP_LANES)
                                       : dot_products(dtype, query, depth, first, stride, left));
            for (; fetched * rows < (row + 1) * TRP_LANES; fetched++)
                fetch_row(&next);
        }
    }
}

/* Turns a row's scores into weights. */
static void weigh_row(const trp_attention_task *task, row_state *row, const trp_row_mask *mask,
                      trp_range keys, float *scores)
{
    const trp_range seen = overlap_of(row->visible, keys);
    const int32_t first = (int32_t)(seen.first - keys.first), end = first + (int32_t)seen.count;
    vf largest = vf_splat(row->largest);
    for (int32_t i = 0; i < keys.count; i += TRP_LANES) {
        vf some = vf_load(scores + i);
        if (mask)
            some =
                masked(some, mask_at(&task->kernel->form, *mask, keys.first + i, keys.count - i));
        const vi key = vi_iota() + i;
        some = vf_select((key >= first) & (key < end), some, vf_splat(-INFINITY));
        vf_store(scores + i, some);
        largest = vf_above(some, largest);
    }
    UNROLLED(i, __builtin_ctz(TRP_LANES))
        largest = vf_above(vf_evens(largest, largest), vf_odds(largest, largest));
    const vf kept = weight_of(row->largest - largest);
    vf total = {0};
    for (int64_t i = 0; i < keys.count; i += TRP_LANES) {
        const vf weights = weight_of(vf_load(scores + i) - largest);
        vf_store(scores + i, weights);
        total += weights;
    }
    *row = (row_state){row->visible, largest[0], kept[0], vf_fma(row->weights, kept, total)};
}

typedef struct mixture {
    const trp_matrix_view *values;
    const row_state *rows;
    const float *weights;
    float *sums;
    int64_t width;
    upcoming next;
} mixture;

TRP_INLINE void mix_tile(int rows, int vectors, trp_dtype dtype, mixture *job, int64_t column)
{
    const int64_t size = trp_cpu_dtype_size(dtype), stride = job->values->row_stride * size;
    const char *value = trp_offset_by(job->values->elements, column * size);
    const float *weights[ROWS_AT_ONCE];
    UNROLLED(r, rows)
        weights[r] = job->weights + r * BLOCK_KEYS;
    vf sums[ROWS_AT_ONCE * PANEL_VECTORS];
    tile_clear(rows, vectors, sums);
    upcoming next = job->next;
    for (int64_t key = 0; key < job->values->rows; key++, value = trp_offset_by(value, stride)) {
        tile_step(rows, vectors, sums, weights, key, value, dtype, TRP_LANES);
        fetch_row(&next);
    }
    job->next.bytes = 0;
    EACH_SUM(r, rows, v, vectors) {
        float *to = job->sums + r * (job->width + TRP_LANES) + column + v * TRP_LANES;
        vf_store(to, vf_fma(vf_load(to), vf_splat(job->rows[r].kept), sums[r * vectors + v]));
    }
}

TRP_INLINE void mix_rows(int rows, trp_dtype dtype, mixture *job)
{
    int64_t column = 0;
    for (; column + PANEL_VECTORS * TRP_LANES <= job->width; column += PANEL_VECTORS * TRP_LANES)
        mix_tile(rows, PANEL_VECTORS, dtype, job, column);
    for (; PANEL_VECTORS > 2 && column + 2 * TRP_LANES <= job->width; column += 2 * TRP_LANES)
        mix_tile(rows, 2, dtype, job, column);
    if (column < job->width)
        mix_tile(rows, 1, dtype, job, column);
}

static void mix_values(mixture job, int64_t rows)
{
    for (; rows > 0; rows -= ROWS_AT_ONCE) {
        UNROLLED(i, ROWS_AT_ONCE) {
            if (i + 1 != TRP_MIN(rows, ROWS_AT_ONCE))
                continue;
            if (job.values->dtype == TRP_F32)
                mix_rows((int)i + 1, TRP_F32, &job);
            else
                mix_rows((int)i + 1, TRP_F16, &job);
        }
        if (rows <= ROWS_AT_ONCE)
            break;
        job.rows += ROWS_AT_ONCE;
        job.weights += ROWS_AT_ONCE * BLOCK_KEYS;
        job.sums += ROWS_AT_ONCE * (job.width + TRP_LANES);
    }
}

static void attend_block(const trp_attention_task *task, row_state *rows, const trp_row_mask *masks,
                         trp_range range)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t count = task->rows.count;
    trp_mask_effect effect = TRP_MASK_CLEAR;
    if (binding->scores.has_mask)
        effect = TRP_ISA(mask_effect)(&task->kernel->form, masks, count, range);
    bool matters = effect < TRP_MASK_LOW;
    for (int64_t i = 0; effect == TRP_MASK_LOW && i < count; i++)
        matters |= rows[i].largest < TRP_UNMASKED_SCORE;
    if (!matters)
        return;

    float *scores = room_at(task, binding->room.scores);
    float *products = binding->scores.is_known ? scores : room_at(task, binding->room.raw_scores);
    const trp_matrix_view keys = readable(block_of(task->key, range),
                                          room_at(task, binding->room.keys), binding->depth_pitch);
    if (keys.dtype == TRP_F32)
        score_keys(TRP_F32, task, &keys, upcoming_from(task->value, range.first), products);
    else
        score_keys(TRP_F16, task, &keys, upcoming_from(task->value, range.first), products);
    if (!binding->scores.is_known)
        TRP_ISA(finish_scores)(task, task->rows, range, products, scores);
    for (int64_t i = 0; i < count; i++)
        weigh_row(task, &rows[i], effect == TRP_MASK_CLEAR ? NULL : &masks[i], range,
                  scores + i * BLOCK_KEYS);
    const trp_matrix_view values = readable(
        block_of(task->value, range), room_at(task, binding->room.values), binding->width_pitch);
    float *sums = room_at(task, binding->room.rows);
    bool may_hide = effect != TRP_MASK_CLEAR || !binding->scores.is_known;
    for (int64_t i = 0; i < count; i++)
        may_hide |= overlap_of(rows[i].visible, range).count < range.count;
    if (!may_hide || TRP_ISA(are_finite)(&values)) {
        mix_values((mixture){&values, rows, scores, sums, binding->width_pitch,
                             upcoming_from(task->key, end_of(range))},
                   count);
        return;
    }
    const trp_matrix_view wide = copy_of(block_of(task->value, range),
                                         room_at(task, binding->room.values), binding->width_pitch);
    for (int64_t i = 0; i < count; i++, sums += binding->width_pitch + TRP_LANES)
        TRP_ISA(mix_seen_values)(&wide, scores + i * BLOCK_KEYS, rows[i].kept, sums, 1);
}

void TRP_ISA(attend_few_rows)(const trp_attention_task *task)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t count = task->rows.count, pitch = binding->width_pitch + TRP_LANES;
    row_state rows[TRP_ATTENTION_FEW_ROWS];
    trp_row_mask masks[TRP_ATTENTION_FEW_ROWS];
    trp_range seen = {0};
    for (int64_t i = 0; i < count; i++) {
        rows[i] = (row_state){trp_visible_keys(&task->kernel->form, &binding->scores, task->buffers,
                                               task->rows.first + i, task->keys),
                              -FLT_MAX};
        masks[i] = TRP_ISA(row_mask)(task, task->rows.first + i);
        seen = hull_of(seen, rows[i].visible);
    }
    float *sums = memset(room_at(task, binding->room.rows), 0, (size_t)(count * pitch) * 4);
    TRP_ISA(gather_queries)(task, task->rows, count, room_at(task, binding->room.queries));
    const int64_t cycles = (count + 4) * BLOCK_KEYS / TRP_LANES * (binding->depth + binding->width);
    for (int64_t key = seen.first; key < end_of(seen); key += BLOCK_KEYS) {
        if (trp_cpu_must_stop(task->kernel->base.device, cycles))
            return;
        const uint64_t flags = trp_denormals_flush();
        attend_block(task, rows, masks, overlap_of(seen, (trp_range){key, BLOCK_KEYS}));
        trp_denormals_restore(flags);
    }
    for (int64_t i = 0; i < count; i++) {
        float *last = sums + i * pitch + binding->width_pitch;
        last[TRP_LARGEST_SCORE] = rows[i].largest;
        last[TRP_TOTAL_WEIGHT] = vf_sum(rows[i].weights);
    }
    TRP_ISA(deliver_sums)(task, task->rows, sums);
}
