/* What attention makes of the epilogue of its first matmul: a scale, masks, and for each row the
 * keys outside which every score is minus infinity. */
#pragma once

#include "epilogue/output.h"

#define TRP_MAX_BOUND_STEPS 16
#define TRP_MAX_BOUND_LEAVES 4
/* A mask this low takes the place of a score: no ordinary score would change the sum. */
#define TRP_HIDING_MASK (-0x1p126F)

/* score = visible ? product * scale + bias : fill */
typedef struct trp_score_form {
    bool is_known; /* If not, only the bounds are, and the epilogue runs on the area machine. */
    float scale, fill;
    int32_t bias, visible; /* Operands, or TRP_NO_OPERAND. */
    bool hides_if_true;

    /* Integer arithmetic on a row's position and operands. A load or an index is a leaf, whose
     * number is in args[0]. */
    trp_instruction steps[TRP_MAX_BOUND_STEPS];
    int32_t step_count, leaf_count;
    int32_t first_key, last_key; /* Steps, or -1. */
} trp_score_form;

typedef struct trp_score_binding {
    bool is_known; /* And the masks' strides suit. */
    bool has_mask;
    trp_axes bias_rows, visible_rows, leaves[TRP_MAX_BOUND_LEAVES];
} trp_score_binding;

void trp_match_scores(const trp_launch *launch, trp_score_form *out);
void trp_bind_scores(const trp_score_form *form, const trp_launch *launch, trp_score_binding *out);
/* Those of `keys` that a row's bounds let it see. */
trp_range trp_visible_keys(const trp_score_form *form, const trp_score_binding *binding,
                           const trp_buffer *buffers, int64_t row, trp_range keys);

static inline bool trp_has_bounds(const trp_score_form *form)
{
    return form->first_key >= 0 || form->last_key >= 0;
}
