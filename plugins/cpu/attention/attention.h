/* Matmul, softmax and matmul as one kernel. Rows of queries meet the keys a block at a time, and
 * keep a running maximum, total weight and weighted sum of values. So scores exist only for one
 * block, and blocks that a mask hides are passed over.
 *
 * A *head* here is one matrix of keys and values, with all of the queries that share it. Rows are
 * counted through all heads. */
#pragma once

#include "area/program.h"
#include "attention/scores.h"

typedef struct trp_attention_kernel {
    trp_cpu_kernel base;
    trp_score_form form;
    bool zeroes_nan, may_round;
    int32_t scores_operand; /* That the first matmul stores. */
    int32_t second_matmul;  /* Its first operand. */
    /* The two matmuls' epilogues, and where in a binding theirs are. */
    trp_area_program *score_epilogue, *result_epilogue;
    int64_t score_binding, result_binding;
} trp_attention_kernel;

typedef struct trp_attention_binding {
    int64_t heads, head_rows, keys;
    int64_t depth, width;              /* Of a key, and of a value. */
    int64_t depth_pitch, width_pitch;  /* The same, in whole vectors. */
    trp_matrix_view query, key, value; /* Of one row. They have no `elements`. */
    trp_axes query_rows, key_heads, value_heads;
    trp_score_binding scores;
    int32_t target; /* TRP_NO_OPERAND if the results need their epilogue. */
    trp_axes target_rows;

    /* Many rows lie along the lanes, in tiles of a few vectors. A task is one stripe of a head's
     * tiles, and one piece of its keys. With few rows it may take all heads. */
    bool has_few_rows, rounds, pieces_outermost;
    int64_t tiles, stripes, stripe_rows;
    int64_t pieces, piece_keys;
    int64_t task_heads, tasks, shares;

    /* In a worker's scratch, in bytes. */
    struct {
        int64_t scores, rows, keys, values, rounded_keys, rounded_values, queries, block_sums;
        int64_t tiles, tile_bytes, totals, raw_scores, final_scores, epilogue, end;
    } room;
} trp_attention_binding;

/* The sums for a row are `width_pitch` weighted values, then a vector that starts with these. */
enum {
    TRP_LARGEST_SCORE,
    TRP_TOTAL_WEIGHT
};

/* Sums over more keys than this are added to totals, so that their error does not grow. */
#define TRP_ATTENTION_SPAN_KEYS ((int64_t)TRP_SUM_BLOCKS * TRP_ATTENTION_BLOCK_KEYS)
/* Room for what a tile knows of each of its rows. */
#define TRP_ATTENTION_TILE_HEADER 4096

/* Whether the kernel for few rows takes such keys or values where they lie. */
static inline bool trp_attention_reads_in_place(const trp_matrix_view *row, int64_t pitch)
{
    return row->column_stride == 1 && row->columns == pitch && row->dtype != TRP_BF16;
}

bool trp_attention_supports(const trp_launch *launch);
trp_status trp_attention_prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                                 size_t offered, trp_prepared *out, trp_error *error);
void trp_attention_release(void *opaque);
trp_status trp_attention_bind(void *opaque, const trp_launch *const *launches, void *memory,
                              size_t *out_workspace, trp_error *error);
