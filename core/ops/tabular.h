/* What the operators of ai.onnx.ml share. */
#pragma once

#include "ops/text.h"

#define TRP_ML .domain = "ai.onnx.ml"

/* Constant vectors. */
trp_value trp_real_list(const trp_node_args *args, trp_reals list, trp_dtype dtype);
trp_value trp_int_list(const trp_node_args *args, trp_ints list);

static inline trp_value as_f32_or_f64(trp_value x)
{
    return x->dtype == TRP_F64 ? x : trp_cast(x, TRP_F32);
}

/* Input 0 as [rows, features]. A vector is one row. */
trp_value trp_feature_rows(const trp_node_args *args);
/* The elements of an attribute that is a tensor; `items` is NULL if there is none. */
trp_reals trp_attr_elements(const trp_node_args *args, const char *name);

/* For each element of x, how many of `sorted` are below it, as i64. `sorted` has a fixed length. */
trp_value trp_count_below(trp_value sorted, trp_value x);

/* Numbered as TreeEnsemble's post_transform. */
typedef enum trp_score_transform {
    TRP_SCORES_AS_THEY_ARE,
    TRP_SCORES_SOFTMAX,
    TRP_SCORES_LOGISTIC,
    TRP_SCORES_SOFTMAX_ZERO,
    TRP_SCORES_PROBIT,
} trp_score_transform;

trp_score_transform trp_attr_transform(const trp_node_args *args);
/* Of scores [rows, classes]. */
trp_value trp_transform_scores(trp_score_transform transform, trp_value scores);
/* From the second class's scores [rows, 1] to [total - score, score]. */
trp_value trp_both_classes(trp_value scores, double total);

/* A classifier's labels, from the attribute of this name; or the numbers of those that are strings.
 */
trp_ints trp_attr_labels(const trp_node_args *args, const char *name);
/* For each row, the label of the first of its highest scores. */
trp_value trp_best_label(const trp_node_args *args, trp_ints labels, trp_value scores);
