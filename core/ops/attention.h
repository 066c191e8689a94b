/* What the forms of attention share. */
#pragma once

#include "ops/formulas.h"

typedef struct trp_attention {
    trp_value query, key, value; /* [batch, heads, time, size] */
    /* What a query may see. Each is NULL, or broadcasts to [batch, heads, queries, keys]. */
    trp_value visible, bias;
    trp_value first_key, last_key; /* i64, and the same for every key. */
    bool may_hide_all;             /* A query that sees no key then gives zeros. */
    double scale;                  /* NAN for the default. */
    double softcap;
    bool has_f64_softmax;
} trp_attention;

typedef enum trp_attention_stage {
    TRP_STAGE_SCALED,
    TRP_STAGE_CAPPED,
    TRP_STAGE_MASKED,
    TRP_STAGE_WEIGHTS,
    TRP_STAGE_COUNT
} trp_attention_stage;

/* Returns [batch, heads, time, size]. `out_scores`, unless NULL, gets the scores at a stage. */
trp_value trp_attend(trp_attention all, trp_attention_stage shown, trp_value *out_scores);
