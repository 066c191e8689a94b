/* Puts weights and inputs into the layouts that the inner loops read. */
#pragma once

#include "gemm/microkernel.h"

/* Weights become [group][panel], and a panel is as its microkernel wants it. Each panel but a
 * group's last has `panel_columns`; the last is padded with zeros to whole vectors. */
struct trp_packing {
    const trp_cpu_device *device;
    const trp_microkernel *microkernel;
    const trp_encoding *encoding; /* NULL if the weights are plain. */
    trp_dtype dtype;
    bool stays_narrow; /* f16 and bf16 are not widened, to halve the memory that a product reads. */
    int64_t groups, columns, channels, taps;
    int64_t lanes, panel_columns, column_bytes;
    trp_axes source_rows; /* Over channels, then taps. */
    int64_t column_stride;
    bool taps_outermost; /* Makes a panel [tap][channel][column]. */
    bool is_for_dots;    /* Each column is then a panel, and `lanes` is 1. */
    bool marks_channels; /* For Winograd's guard. The marks follow the panels. */
    int64_t most_zeros;  /* Of any filter that has other weights too; or TRP_UNKNOWN. */
};

/* Sets `lanes`, `panel_columns` and `column_bytes`: the fewest panels, as even as whole vectors
 * allow. */
void trp_packing_choose_panels(trp_packing *packing);
/* For the weights of a product: chooses dot products if the columns would fill little of
 * a vector. */
void trp_packing_specialise(trp_packing *packing);
int64_t trp_packing_bytes(const trp_packing *packing);
/* Equal for packings that turn the same operand into the same bytes. */
uint64_t trp_packing_form(const trp_packing *packing);
/* A trp_pack_fn, whose context is a trp_packing. */
void trp_pack(void *context, const void *elements, void *packed);
/* In prepare: has the host call that, unless it already holds this form of the constant. */
trp_status trp_pack_constant(const trp_operand *constant, trp_packing *packing,
                             const void **out_packed, trp_error *error);
/* The plain form of a panel: [channel][tap][column]. */
void trp_pack_panel(const trp_packing *packing, const void *source, int64_t columns, void *panel);
/* Where some steps of k are in a column of the source, if k runs over taps and then channels. */
void trp_packing_offsets(const trp_packing *packing, trp_range steps, int64_t *offsets);
/* Copies rows to a panel, whose padding it clears. */
void trp_pack_block(const trp_packing *packing, const trp_matrix_view *block, void *panel);

static inline int64_t trp_packing_unit_bytes(const trp_packing *packing)
{
    return packing->stays_narrow ? 2 : packing->microkernel->unit_bytes;
}

static inline int64_t trp_packing_units(const trp_packing *packing)
{
    return trp_cpu_ceil_div(trp_capped_product(packing->taps, packing->channels),
                            packing->microkernel->unit_depth);
}

/* For encoded weights: how many steps of k share one scale of a row of A; and how many such spans a
 * row has, with the padding of its last block. */
static inline int64_t trp_packing_span(const trp_packing *packing)
{
    const int64_t longest = packing->microkernel->longest_span;
    return longest ? TRP_MIN(packing->encoding->block_size, longest)
                   : packing->encoding->block_size;
}

static inline int64_t trp_packing_spans(const trp_packing *packing)
{
    return packing->encoding->blocks * (packing->encoding->block_size / trp_packing_span(packing));
}

/* In bytes, to the panel that starts at `column` of a group. */
static inline int64_t trp_panel_offset(const trp_packing *packing, int64_t group, int64_t column)
{
    return (group * trp_cpu_round_up(packing->columns, packing->lanes) + column) *
           packing->column_bytes;
}

/* One word for each of a group's channels, in whole vectors: see conv/kernels/winograd_guard.c. */
static inline uint32_t *trp_channel_marks(const trp_packing *packing, const void *packed,
                                          int64_t group)
{
    return trp_offset_by(packed,
                         trp_panel_offset(packing, packing->groups, 0) +
                             group * trp_cpu_round_up(packing->channels, packing->lanes) * 4);
}

/* An input's dense, channels-last copy, of the accumulator's type. */
typedef struct trp_staging {
    trp_dtype dtype;
    trp_cpu_geometry source;
    trp_range kept[TRP_MAX_WINDOW_RANK]; /* Positions outside the source become zeros. */
    int64_t bytes;
} trp_staging;

/* Makes `geometry` describe the copy. If `padded`, that holds every position that is read. */
trp_staging trp_staging_plan(trp_cpu_geometry *geometry, trp_dtype dtype, bool padded);
void trp_stage(const trp_cpu_device *device, const trp_staging *staging, const void *source,
               void *copy);

static inline trp_marks trp_marks_of(const trp_packing *packing, const void *packed, int64_t group)
{
    return (trp_marks){trp_channel_marks(packing, packed, group), TRP_MAX(packing->most_zeros, 0)};
}
