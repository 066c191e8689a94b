/* Attention for a few rows, as in decoding, whose time is that of reading the keys and values. They
 * are read where they lie, and a row's scores have keys along the lanes.
 *
 * Memory is twice as fast when it is read in its own order. So where each key has its heads side by
 * side, a task takes them all, and they take turns every few keys. No bit depends on that. */
#include "attention/kernels/tasks.h"
#include "denormals.h"

#define ROWS_AT_ONCE 4
#define KEYS_AT_ONCE 4

typedef struct row_state {
    trp_range visible;
    float largest, kept; /* The second is what earlier blocks now weigh. */
    vf weights;
} row_state;

/* A block of keys or values, in whole vectors of f32 or f16. Distances are in bytes. */
typedef struct stream {
    const char *first;
    trp_dtype dtype;
    int64_t count, stride, head_stride;
    int64_t ahead, fetch_stride;
} stream;

static int64_t keys_ahead(const trp_attention_task *task, const trp_matrix_view *all)
{
    const int64_t bytes = task->binding->task_heads * all->columns * trp_cpu_dtype_size(all->dtype);
    return trp_cpu_ceil_div(TRP_ATTENTION_AHEAD_BYTES, TRP_MAX(bytes, TRP_CACHE_LINE));
}

static void fetch_keys(const trp_attention_task *task, trp_matrix_view all, trp_range keys)
{
    const int64_t size = trp_cpu_dtype_size(all.dtype);
    const char *first = block_of(all, keys).elements;
    for (int64_t key = 0; all.column_stride == 1 && key < keys.count; key++)
        for (int64_t at = 0; at < task->binding->task_heads * all.columns * size;
             at += TRP_CACHE_LINE)
            __builtin_prefetch(trp_offset_by(first, key * all.row_stride * size + at));
}

/* The operand itself if it can be, and else a padded copy. */
static stream stream_of(const trp_attention_task *task, trp_matrix_view all, trp_range keys,
                        int64_t room, int64_t pitch)
{
    const trp_matrix_view block = block_of(all, keys);
    const int64_t size = trp_cpu_dtype_size(all.dtype), stride = all.row_stride * size;
    if (trp_attention_reads_in_place(&all, pitch))
        return (stream){block.elements,
                        all.dtype,
                        keys.count,
                        stride,
                        pitch * size,
                        keys_ahead(task, &all) * stride,
                        task->binding->task_heads > 1 ? pitch * size : stride};
    float *copy = room_at(task, room);
    for (int64_t row = 1; row <= keys.count; row++)
        vf_store(copy + row * pitch - TRP_LANES, (vf){0});
    copy_of(block, copy, pitch);
    fetch_keys(task, all, (trp_range){end_of(keys), keys.count});
    return (stream){(const char *)copy, TRP_F32, keys.count, 4 * pitch};
}

/* What a head fetches during its turn at these keys: its part of as many, further on. */
TRP_INLINE const char *upcoming_of(const stream *from, int64_t head, trp_range keys)
{
    return trp_offset_by(from->first, keys.first * from->stride + from->ahead +
                                          head * keys.count * from->fetch_stride);
}

/* The same few rows of each head. Rows are counted from the first of those. */
typedef struct product {
    stream from;
    uint64_t heads; /* A bit for each that the block matters to. */
    int64_t head_rows, pitch;
    const float *rows; /* Queries, or weights. */
    float *results;    /* Scores, or sums. */
} product;

#define EACH_HEAD(head, job)                                       \
    for (uint64_t left_ = (job)->heads; left_; left_ &= left_ - 1) \
        for (int64_t head = __builtin_ctzll(left_); head >= 0; head = -1)

TRP_INLINE vf add_neighbours(vf a, vf b)
{
    return vf_evens(a, b) + vf_odds(a, b);
}

/* Leaves each key's product with a query in a quarter of the lanes. */
TRP_INLINE void dot_keys(int rows, trp_dtype dtype, const product *job, int64_t head, int64_t first,
                         vf *out)
{
    const stream *keys = &job->from;
    const float *queries = job->rows + head * job->head_rows * job->pitch;
    const char *upcoming = upcoming_of(keys, head, (trp_range){first, KEYS_AT_ONCE});
    const char *key[KEYS_AT_ONCE];
    UNROLLED(i, KEYS_AT_ONCE)
        key[i] = trp_offset_by(keys->first, head * keys->head_stride +
                                                TRP_MIN(first + i, keys->count - 1) * keys->stride);
    vf sums[ROWS_AT_ONCE * KEYS_AT_ONCE];
    tile_clear(rows, KEYS_AT_ONCE, sums);
    int64_t k = 0;
    do {
        const int64_t at = k * trp_cpu_dtype_size(dtype);
        UNROLLED(i, KEYS_AT_ONCE) {
            vf part = load_widened(key[i] + at, dtype);
            LOAD_ONCE(part);
            __builtin_prefetch(trp_offset_by(upcoming, i * keys->fetch_stride + at));
            UNROLLED(r, rows) {
                vf *sum = &sums[r * KEYS_AT_ONCE + i];
                *sum = vf_fma(part, vf_load(queries + r * job->pitch + k), *sum);
            }
        }
    } while ((k += TRP_LANES) < job->pitch);
    UNROLLED(r, rows) {
        const vf *row = &sums[r * KEYS_AT_ONCE];
        out[r] = add_neighbours(add_neighbours(row[0], row[1]), add_neighbours(row[2], row[3]));
    }
}

TRP_INLINE void score_rows(int rows, trp_dtype dtype, const product *job)
{
    enum {
        PARTS = TRP_LANES / KEYS_AT_ONCE
    };
    for (int64_t key = 0; key < job->from.count; key += TRP_LANES) {
        vf parts[PARTS]
                [TRP_ATTENTION_TASK_ROWS + 1]; /* The spare one spreads them over the cache. */
        _Pragma("GCC unroll 1") for (int64_t i = 0; i < PARTS; i++) EACH_HEAD(head, job)
            dot_keys(rows, dtype, job, head, key + i * KEYS_AT_ONCE, &parts[i][head * rows]);
        EACH_HEAD(head, job)
        {
            for (int64_t r = 0; r < rows; r++) {
                vf row[PARTS];
                UNROLLED(i, PARTS)
                    row[i] = parts[i][head * rows + r];
                TRP_UNROLL
                for (int count = PARTS / 2; count > 0; count /= 2)
                    UNROLLED(i, count)
                        row[i] = add_neighbours(row[2 * i], row[2 * i + 1]);
                vf_store(job->results + (head * job->head_rows + r) * BLOCK_KEYS + key, row[0]);
            }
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

TRP_INLINE void mix_tile(int rows, int vectors, trp_dtype dtype, const product *job, int64_t head,
                         trp_range keys, int64_t column)
{
    const stream *values = &job->from;
    const int64_t size = trp_cpu_dtype_size(dtype), first_row = head * job->head_rows;
    const char *value = trp_offset_by(
        values->first, keys.first * values->stride + head * values->head_stride + column * size);
    const char *upcoming = trp_offset_by(upcoming_of(values, head, keys), column * size);
    float *results = job->results + first_row * job->pitch + column;
    const float *weights[ROWS_AT_ONCE];
    UNROLLED(r, rows)
        weights[r] = job->rows + (first_row + r) * BLOCK_KEYS;
    vf sums[ROWS_AT_ONCE * PANEL_VECTORS];
    EACH_SUM(r, rows, v, vectors)
        sums[r * vectors + v] = vf_load(results + r * job->pitch + v * TRP_LANES);
    int64_t key = keys.first;
    do {
        tile_step(rows, vectors, sums, weights, key, value, dtype, TRP_LANES);
        UNROLLED(v, vectors)
            if (v * TRP_LANES * size % TRP_CACHE_LINE == 0)
                __builtin_prefetch(trp_offset_by(upcoming, v * TRP_LANES * size));
        value = trp_offset_by(value, values->stride);
        upcoming = trp_offset_by(upcoming, values->fetch_stride);
        KEEP_IN_REGISTER(upcoming);
    } while (++key < end_of(keys));
    EACH_SUM(r, rows, v, vectors)
        vf_store(results + r * job->pitch + v * TRP_LANES, sums[r * vectors + v]);
}

TRP_INLINE void mix_rows(int rows, trp_dtype dtype, const product *job)
{
    const int64_t width = job->pitch, panel = PANEL_VECTORS * TRP_LANES;
    const int64_t turn = job->heads == 1 && width <= panel ? BLOCK_KEYS : TRP_ATTENTION_TURN_VALUES;
    for (int64_t key = 0; key < job->from.count; key += turn) {
        const trp_range keys = {key, TRP_MIN(job->from.count - key, turn)};
        EACH_HEAD(head, job)
        {
            int64_t column = 0;
            for (; column + panel <= width; column += panel)
                mix_tile(rows, PANEL_VECTORS, dtype, job, head, keys, column);
            for (; PANEL_VECTORS > 2 && column + 2 * TRP_LANES <= width; column += 2 * TRP_LANES)
                mix_tile(rows, 2, dtype, job, head, keys, column);
            if (column < width)
                mix_tile(rows, 1, dtype, job, head, keys, column);
        }
    }
}

/* Scores the keys, or else adds the weighted values to the results. */
TRP_INLINE void multiply(bool scores, product job)
{
    /* Four rows by four keys would leave none of 16 registers for the operands. */
    const int most = scores && TRP_VECTOR_REGISTERS < 32 ? ROWS_AT_ONCE - 1 : ROWS_AT_ONCE;
    for (int64_t left = job.head_rows;; left -= most) {
        UNROLLED(i, most) {
            if (i + 1 != TRP_MIN(left, most))
                continue;
            if (scores && job.from.dtype == TRP_F32)
                score_rows((int)i + 1, TRP_F32, &job);
            else if (scores)
                score_rows((int)i + 1, TRP_F16, &job);
            else if (job.from.dtype == TRP_F32)
                mix_rows((int)i + 1, TRP_F32, &job);
            else
                mix_rows((int)i + 1, TRP_F16, &job);
        }
        if (left <= most)
            return;
        job.rows += most * (scores ? job.pitch : BLOCK_KEYS);
        job.results += most * (scores ? BLOCK_KEYS : job.pitch);
    }
}

/* For a row whose sums a hidden value may have spoilt. */
static void mix_again(const trp_attention_task *task, int64_t head, trp_range keys,
                      const float *weights, float *sums)
{
    const int64_t width = task->binding->width_pitch;
    trp_matrix_view values = block_of(task->value, keys);
    values.elements =
        trp_offset_by(values.elements, head * width * trp_cpu_dtype_size(values.dtype));
    values = copy_of(values, room_at(task, task->binding->room.values), width);
    TRP_ISA(mix_seen_values)(&values, weights, 0, memset(sums, 0, (size_t)width * 4), 1);
}

/* Sets a bit for each head that these keys matter to, and for each whose masks must be applied. */
static uint64_t find_heads(const trp_attention_task *task, const row_state *rows,
                           const trp_row_mask *masks, trp_range keys, uint64_t *out_masked)
{
    const int64_t count = task->binding->head_rows;
    uint64_t heads = *out_masked = 0;
    for (int64_t head = 0; head < task->binding->task_heads; head++) {
        trp_mask_effect effect = TRP_MASK_CLEAR;
        if (task->binding->scores.has_mask)
            effect = TRP_ISA(mask_effect)(&task->kernel->form, masks + head * count, count, keys);
        bool matters = effect < TRP_MASK_LOW;
        for (int64_t i = 0; effect == TRP_MASK_LOW && i < count; i++)
            matters |= rows[head * count + i].largest < TRP_UNMASKED_SCORE;
        heads |= (uint64_t)matters << head;
        *out_masked |= (uint64_t)(effect != TRP_MASK_CLEAR) << head;
    }
    return heads;
}

static void attend_block(const trp_attention_task *task, row_state *rows, const trp_row_mask *masks,
                         trp_range range)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t count = binding->head_rows, depth = binding->depth_pitch,
                  width = binding->width_pitch;
    uint64_t masked_heads;
    const uint64_t heads = find_heads(task, rows, masks, range, &masked_heads);
    if (!heads)
        return;

    float *scores = room_at(task, binding->room.scores);
    float *products = binding->scores.is_known ? scores : room_at(task, binding->room.raw_scores);
    const product scoring = {stream_of(task, task->key, range, binding->room.keys, depth),
                             heads,
                             count,
                             depth,
                             room_at(task, binding->room.queries),
                             products};
    multiply(true, scoring);
    EACH_HEAD(head, &scoring)
    {
        const int64_t first = head * count;
        if (!binding->scores.is_known)
            TRP_ISA(finish_scores)
        (task, (trp_range){task->rows.first + first, count}, range, products + first * BLOCK_KEYS,
         scores + first * BLOCK_KEYS);
        for (int64_t i = first; i < first + count; i++)
            weigh_row(task, &rows[i], masked_heads >> head & 1 ? &masks[i] : NULL, range,
                      scores + i * BLOCK_KEYS);
    }

    float *added =
        memset(room_at(task, binding->room.block_sums), 0, (size_t)(task->rows.count * width) * 4);
    const product mixing = {stream_of(task, task->value, range, binding->room.values, width),
                            heads,
                            count,
                            width,
                            scores,
                            added};
    multiply(false, mixing);
    EACH_HEAD(head, &mixing)
    {
        for (int64_t i = head * count; i < (head + 1) * count; i++) {
            const bool may_hide = (masked_heads >> head & 1) || !binding->scores.is_known ||
                                  overlap_of(rows[i].visible, range).count < range.count;
            const trp_matrix_view row = {added + i * width, TRP_F32, 1, width, width, 1};
            if (may_hide && !TRP_ISA(are_finite)(&row))
                mix_again(task, head, range, scores + i * BLOCK_KEYS, added + i * width);
            float *sums = room_at(task, binding->room.rows + 4 * i * (width + TRP_LANES));
            for (int64_t k = 0; k < width; k += TRP_LANES)
                vf_store(sums + k, vf_fma(vf_load(sums + k), vf_splat(rows[i].kept),
                                          vf_load(added + i * width + k)));
        }
    }
}

void TRP_ISA(attend_few_rows)(const trp_attention_task *task)
{
    const trp_attention_binding *binding = task->binding;
    const int64_t count = task->rows.count, pitch = binding->width_pitch + TRP_LANES;
    row_state rows[TRP_ATTENTION_TASK_ROWS];
    trp_row_mask masks[TRP_ATTENTION_TASK_ROWS];
    trp_range seen = {0};
    for (int64_t i = 0; i < count; i++) {
        rows[i] = (row_state){trp_visible_keys(&task->kernel->form, &binding->scores, task->buffers,
                                               task->rows.first + i, task->keys),
                              -FLT_MAX};
        masks[i] = TRP_ISA(row_mask)(task, task->rows.first + i);
        seen = hull_of(seen, rows[i].visible);
    }
    fetch_keys(task, task->key, (trp_range){seen.first, keys_ahead(task, &task->key)});
    fetch_keys(task, task->value, (trp_range){seen.first, keys_ahead(task, &task->value)});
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
