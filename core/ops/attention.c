/* Attention in its several forms, and rotary position embedding. */
#include "ops/attention.h"

#include "ops/scope.h"

trp_value trp_split_heads(trp_value x, int64_t heads)
{
    trp_sym size = trp_exact_quotient(x->graph, x->dims[2], TRP_SYM(heads));
    return trp_move_axis(trp_split_axis(x, 2, TRP_SYM(heads), size), 2, 1);
}

trp_value trp_merge_heads(trp_value x)
{
    return trp_merge_axes(trp_move_axis(x, 1, 2), 2, 4);
}

/* An input as [batch, heads, time, size]. */
static trp_value headed_input(const trp_node_args *args, size_t index, const char *heads)
{
    int rank = trp_expect_rank(args, 0, 3, 4)->rank;
    trp_value x = trp_expect_rank(args, index, rank, rank);
    if (rank == 3)
        return trp_split_heads(x, trp_attr_count(args, heads, 0));
    if (trp_attr_int(args, heads, 0))
        TRP_REQUIRE(args->graph, trp_sym_equal(x->dims[1], TRP_SYM(trp_required_int(args, heads))),
                    "an input of shape {} does not have the stated number of heads",
                    TRP_SHAPE_OF(x));
    return x;
}

/* How many of a's heads each of b's serves. */
static trp_sym group_size(trp_value a, trp_value b)
{
    const trp_sym same = trp_sym_equal(a->dims[1], b->dims[1]);
    return trp_assume(a->graph, same) ? TRP_SYM(1)
                                      : trp_exact_quotient(a->graph, a->dims[1], b->dims[1]);
}

/* A product by heads, where each of b's serves a run of a's. */
static trp_value grouped_product(trp_value a, trp_value b)
{
    TRP_REQUIRE(a->graph, trp_sym_equal(a->dims[0], b->dims[0]), "batches have sizes {} and {}",
                TRP_NUMBER(a->dims[0]), TRP_NUMBER(b->dims[0]));
    const trp_sym group = group_size(a, b);
    if (trp_sym_is(group, 1))
        return trp_matmul(a, b);
    return trp_merge_axes(
        trp_matmul(trp_split_axis(a, 1, b->dims[1], group), trp_insert_axis(b, 2)), 1, 3);
}

/* `scale` is NAN for the default, which the size of a head decides. */
static trp_value scaled(trp_value x, double scale, trp_sym head_size)
{
    if (!isnan(scale))
        return times(x, scale);
    return multiply(x, reciprocal(trp_unary(TRP_OP_SQRT, sym_number(x, head_size))));
}

static trp_value scores_of(const trp_node_args *args, trp_value query, trp_value key)
{
    return scaled(grouped_product(query, trp_flip_matrix(key)), trp_attr_real(args, "scale", NAN),
                  last_dim(query));
}

/* From [batch, heads, ...] to [batch, key heads, heads for each, ...]. The whole of attention has
 * that shape, so that its launches line up, and a device sees which heads share their keys. */
static trp_value in_groups(trp_value x, trp_sym key_heads, trp_sym group)
{
    if (!x)
        return NULL;
    x = trp_insert_axes(x, 0, 4 - x->rank);
    const trp_sym heads = trp_sym_mul(key_heads, group), has_all = trp_sym_equal(x->dims[1], heads);
    if (trp_sym_is_late(has_all))
        x = trp_expand(x, TRP_DIMS(x->dims[0], heads, x->dims[2], x->dims[3]));
    else if (!trp_decide(x->graph, has_all, true))
        return trp_insert_axis(x, 1);
    return trp_split_axis(x, 1, key_heads, group);
}

/* Whether each query sees any key. */
static trp_value sees_any(trp_attention all, trp_value keys)
{
    trp_value shown = all.visible;
    if (all.bias) {
        trp_value finite = trp_unary(TRP_OP_NOT, equal(all.bias, number(all.bias, -INFINITY)));
        shown = shown ? both(shown, finite) : finite;
    }
    if (all.first_key)
        shown = shown ? both(shown, at_most(all.first_key, keys)) : at_most(all.first_key, keys);
    if (all.last_key)
        shown = shown ? both(shown, at_most(keys, all.last_key)) : at_most(keys, all.last_key);
    return trp_any(shown, axis_bit(shown->rank - 1));
}

trp_value trp_attend(trp_attention all, trp_attention_stage shown, trp_value *out_scores)
{
    trp_graph *graph = all.query->graph;
    trp_value query = all.query, key = all.key, value = all.value;
    TRP_REQUIRE(graph,
                trp_sym_and(trp_sym_and(trp_sym_equal(query->dims[0], key->dims[0]),
                                        trp_sym_equal(query->dims[0], value->dims[0])),
                            trp_sym_equal(key->dims[1], value->dims[1])),
                "queries {}, keys {} and values {} differ in their batches or heads",
                TRP_SHAPE_OF(query), TRP_SHAPE_OF(key), TRP_SHAPE_OF(value));
    const trp_sym group = group_size(query, key);
    /* The masks come first, so that nothing stands between the launches that a device may merge. */
    trp_value *masks[] = {&all.visible, &all.bias, &all.first_key, &all.last_key};
    for (size_t i = 0; i < TRP_COUNTOF(masks); i++) {
        if (*masks[i]) /* Checks its shape. */
            trp_expand(*masks[i],
                       TRP_DIMS(query->dims[0], query->dims[1], query->dims[2], key->dims[2]));
        *masks[i] = in_groups(*masks[i], key->dims[1], group);
    }
    trp_value sees = all.may_hide_all ? sees_any(all, trp_iota(graph, key->dims[2])) : NULL;

    trp_value stages[TRP_STAGE_COUNT], hidden = number(query, -INFINITY);
    trp_value scores =
        trp_matmul(in_groups(query, key->dims[1], group), trp_insert_axis(trp_flip_matrix(key), 2));
    stages[TRP_STAGE_SCALED] = scores = scaled(scores, all.scale, last_dim(query));
    if (all.softcap > 0)
        scores = trp_activate(TRP_SCALED_TANH, scores, all.softcap, 1 / all.softcap);
    stages[TRP_STAGE_CAPPED] = scores;
    if (all.bias)
        scores = add(scores, all.bias);
    if (all.visible)
        scores = trp_select(all.visible, scores, hidden);
    stages[TRP_STAGE_MASKED] = scores = trp_band(scores, all.first_key, all.last_key, hidden);
    /* Softmax is never computed in less than f32. */
    scores = trp_softmax(trp_cast(scores, all.has_f64_softmax ? TRP_F64 : TRP_F32), axis_bit(4));
    stages[TRP_STAGE_WEIGHTS] = scores = trp_cast(scores, query->dtype);
    trp_value y = trp_cast(trp_matmul(trp_cast(scores, value->dtype), trp_insert_axis(value, 2)),
                           query->dtype);
    if (sees) {
        y = zero_unless(sees, y);
        stages[TRP_STAGE_WEIGHTS] = zero_unless(sees, scores);
    }
    if (out_scores)
        *out_scores = trp_merge_axes(stages[shown], 1, 3);
    return trp_merge_axes(y, 1, 3);
}

/* A mask that is shorter than the keys hides the rest of them. */
static void read_mask(const trp_node_args *args, trp_attention *all)
{
    trp_value mask = trp_expect_rank(args, 3, 1, 4);
    bool boolean = mask->dtype == TRP_BOOL;
    if (!boolean)
        mask = trp_cast(mask, all->query->dtype);
    trp_sym missing = trp_sym_sub(all->key->dims[2], last_dim(mask));
    const trp_sym is_short = trp_sym_less(TRP_SYM(0), missing);
    if (args->op.opset >= 24 &&
        (trp_sym_is_late(is_short) || trp_decide(args->graph, is_short, false)))
        mask = trp_pad_axis(mask, mask->rank - 1, TRP_SYM(0), trp_sym_max(missing, TRP_SYM(0)),
                            number(mask, boolean ? 0 : -INFINITY));
    *(boolean ? &all->visible : &all->bias) = mask;
    all->may_hide_all = true;
}

static int64_t window_side(const trp_node_args *args, const char *name)
{
    int64_t size = trp_attr_int(args, name, -1);
    if (size < -1)
        TRP_REJECT(args, "attribute '%s' must be -1 or more, not %" PRId64, name, size);
    return size;
}

/* The keys that each query's position lets it see. The queries are the last of a sequence. */
static void read_bounds(const trp_node_args *args, trp_attention *all)
{
    enum {
        PAST = 4,
        LENGTHS = 6
    };
    const trp_sym steps = all->query->dims[2];
    trp_value queries = trp_positions(args->graph, TRP_I64, steps, 1);
    if (trp_in(args, LENGTHS)) {
        if (trp_in(args, PAST))
            TRP_REJECT(args, "nonpad_kv_seqlen cannot be combined with past_key");
        trp_value lengths = trp_append_axes(TRP_EXPECT_DIMS(args, LENGTHS, all->query->dims[0]), 3);
        all->last_key = plus(lengths, -1);
        queries = add(queries, subtract(lengths, sym_number(queries, steps)));
        all->may_hide_all = true;
    } else if (trp_in(args, PAST)) {
        queries = add(queries, sym_number(queries, trp_in(args, PAST)->dims[2]));
    }
    int64_t left = window_side(args, "left_window_size");
    int64_t right = window_side(args, "right_window_size");
    if (trp_attr_flag(args, "is_causal", false))
        right = 0;
    if (right >= 0) {
        trp_value last = plus(queries, (double)TRP_MIN(right, TRP_MAX_TENSOR_BYTES));
        all->last_key = all->last_key ? minimum(all->last_key, last) : last;
    }
    if (left >= 0)
        all->first_key = plus(queries, (double)-TRP_MIN(left, TRP_MAX_TENSOR_BYTES));
    all->may_hide_all |= left >= 0;
}

/* A cache of 16-bit floats stays in 16 bits, and is widened only as it is read. */
static trp_value after_past(const trp_node_args *args, size_t index, trp_value steps)
{
    return trp_in(args, index) ? trp_join(trp_expect_rank(args, index, 4, 4), trp_rounded(steps), 2)
                               : steps;
}

static void attention(const trp_node_args *args)
{
    trp_value query = headed_input(args, 0, "q_num_heads");
    trp_value key = after_past(args, 4, headed_input(args, 1, "kv_num_heads"));
    trp_value value = after_past(args, 5, headed_input(args, 2, "kv_num_heads"));
    if (!trp_in(args, 4) != !trp_in(args, 5))
        TRP_REJECT(args, "past_key and past_value must be given together");
    trp_attention all = {
        widen(query),
        widen(key),
        widen(value),
        .scale = trp_attr_real(args, "scale", NAN),
        .softcap = trp_attr_real(args, "softcap", 0),
        .has_f64_softmax = trp_attr_dtype(args, "softmax_precision", query->dtype) == TRP_F64,
    };
    if (trp_in(args, 3))
        read_mask(args, &all);
    read_bounds(args, &all);
    const int shown = trp_attr_numbered(args, "qk_matmul_output_mode", 0, TRP_STAGE_COUNT - 1);
    trp_value y = trp_attend(all, (trp_attention_stage)shown, &args->out[3]);
    y = trp_cast(y, query->dtype);
    args->out[0] = trp_in(args, 0)->rank == 3 ? trp_merge_heads(y) : y;
    args->out[1] = key;
    args->out[2] = value;
    args->out[3] = trp_cast(args->out[3], query->dtype);
}

static trp_value modified(const trp_node_args *args, const char *name, trp_value x)
{
    if (!trp_has_attr(args, name))
        return x;
    trp_value result;
    trp_lower_body(args, trp_attr_graph(args, name, 1, 1), &x, &result);
    if (result->kind != TRP_VALUE_TENSOR)
        TRP_REJECT(args, "graph '%s' must give a tensor", name);
    return expand_like(trp_cast(result, x->dtype), x);
}

static void flex_attention(const trp_node_args *args)
{
    trp_value query = trp_expect_rank(args, 0, 4, 4), value = trp_expect_rank(args, 2, 4, 4);
    trp_value scores = scores_of(args, query, trp_expect_rank(args, 1, 4, 4));
    trp_dtype precision = trp_attr_dtype(args, "softmax_precision", scores->dtype);
    scores = modified(args, "score_mod", trp_cast(scores, precision));
    trp_value weights =
        modified(args, "prob_mod", trp_cast(trp_softmax(widen(scores), axis_bit(3)), precision));
    args->out[0] = grouped_product(trp_cast(weights, value->dtype), value);
}

/* Each is [batch, heads, time, size]; the decay and the rate may be NULL. */
typedef struct linear_inputs {
    trp_value query, key, value, decay, rate;
    bool keeps_states;
} linear_inputs;

/* The state is [batch, heads, key size, value size]. */
static void linear_step(void *context, trp_value trip, const trp_value *carried, trp_value *results)
{
    const linear_inputs *all = context;
    trp_value now = trp_insert_axis(trip, 0), state = carried[0];
    trp_value key = trp_take(all->key, 2, now), value = trp_take(all->value, 2, now);
    if (all->decay)
        state =
            multiply(state, trp_flip_matrix(trp_unary(TRP_OP_EXP, trp_take(all->decay, 2, now))));
    if (all->rate)
        value = multiply(trp_take(all->rate, 2, now), subtract(value, trp_matmul(key, state)));
    results[1] = add(state, multiply(trp_flip_matrix(key), value));
    results[2] = trp_remove_axis(grouped_product(trp_take(all->query, 2, now), results[1]), 2);
    if (all->keeps_states)
        results[3] = results[1];
}

/* Each head in turn, as often as makes `heads`. */
static trp_value repeated_heads(trp_value x, int64_t heads)
{
    const trp_sym copies = trp_exact_quotient(x->graph, TRP_SYM(heads), x->dims[1]);
    x = trp_insert_axis(x, 2);
    return trp_merge_axes(trp_filled_like(x, 2, copies, x), 1, 3);
}

static void linear_attention(const trp_node_args *args)
{
    enum {
        GATED_DELTA,
        GATED,
        DELTA,
        LINEAR
    } rule = TRP_CHOICE(args, "update_rule", "gated_delta", "gated", "delta", "linear");
    trp_value x = trp_expect_rank(args, 0, 3, 3);
    trp_value inputs[6] = {0};
    for (size_t i = 0; i < 6; i++) {
        bool needed = i < 3 || (i == 4 && rule <= GATED) ||
                      (i == 5 && (rule == GATED_DELTA || rule == DELTA));
        if (needed)
            inputs[i] = widen(TRP_EXPECT_DIMS(args, i, x->dims[0], x->dims[1],
                                              last_dim(trp_expect_rank(args, i, 3, 3))));
        /* With no tokens the step never runs, but it is still built, to show its shapes. */
        if (needed && trp_sym_is(x->dims[1], 0))
            inputs[i] = trp_filled_like(inputs[i], 1, TRP_SYM(1), number(inputs[i], 0));
    }
    const int64_t key_heads = trp_attr_count(args, "kv_num_heads", 0);
    const int64_t value_heads = *trp_attr_counts(args, "v_num_heads", 1, 0);
    const int64_t heads = value_heads ? value_heads : key_heads;
    linear_inputs all = {trp_split_heads(inputs[0], trp_attr_count(args, "q_num_heads", 0)),
                         trp_split_heads(inputs[1], key_heads),
                         trp_split_heads(inputs[2], heads),
                         inputs[4] ? trp_split_heads(inputs[4], heads) : NULL,
                         inputs[5] ? trp_insert_axis(trp_flip_matrix(inputs[5]), 3) : NULL,
                         trp_wants(args, 2)};
    if (value_heads) {
        if (!trp_sym_is(all.query->dims[1], key_heads))
            TRP_REJECT(args, "with v_num_heads, q_num_heads must equal kv_num_heads");
        all.query = repeated_heads(all.query, heads);
        all.key = repeated_heads(all.key, heads);
    }
    trp_sym dims[] = {x->dims[0], TRP_SYM(heads), last_dim(all.key), last_dim(all.value)};
    trp_value past =
        trp_in(args, 3) ? trp_expect_dims(args, 3, 4, dims) : trp_expand(number(x, 0), 4, dims);
    trp_value state = trp_cast(past, all.key->dtype), results[3];
    trp_loop(args->graph,
             &(trp_loop_spec){trp_from_sym(args->graph, x->dims[1]), NULL, &state, 1,
                              1 + all.keeps_states, linear_step, &all},
             results);
    double scale = trp_attr_real(args, "scale", 0);
    trp_value y = scaled(trp_move_axis(results[1], 0, 2), scale ? scale : NAN, last_dim(all.query));
    args->out[0] = trp_merge_heads(trp_cast(y, x->dtype));
    args->out[1] = trp_cast(results[0], past->dtype);
    if (all.keeps_states)
        args->out[2] = trp_cast(trp_move_axis(results[2], 0, 1), past->dtype);
}

/* Cosines or sines, as [batch, 1, time, half]. */
static trp_value rotation_cache(const trp_node_args *args, size_t index, trp_sym half)
{
    int rank = trp_in(args, 3) ? 2 : 3;
    trp_value cache = trp_expect_rank(args, index, rank, rank);
    TRP_REQUIRE(args->graph, trp_sym_equal(last_dim(cache), half),
                "a cache has shape {}, but {} pairs are rotated", TRP_SHAPE_OF(cache),
                TRP_NUMBER(half));
    if (trp_in(args, 3) && trp_expect_type(args, 3, TRP_INDICES))
        cache = trp_take(cache, 0, trp_expect_rank(args, 3, 2, 2));
    return trp_insert_axis(cache, 1);
}

static void rotary_embedding(const trp_node_args *args)
{
    trp_value x = headed_input(args, 0, "num_heads");
    int64_t stated = trp_attr_int(args, "rotary_embedding_dim", 0);
    trp_sym size = last_dim(x), rotated = stated ? TRP_SYM(stated) : size;
    TRP_REQUIRE(args->graph, sym_between(rotated, TRP_SYM(0), size),
                "cannot rotate {} elements of a head of {}", TRP_NUMBER(rotated), TRP_NUMBER(size));
    trp_sym half = trp_exact_quotient(args->graph, rotated, TRP_SYM(2));

    /* With an axis for the two members of a pair, swapping them is a view and all is one pass. */
    bool interleaved = trp_attr_flag(args, "interleaved", false);
    int member = interleaved ? 4 : 3;
    trp_value pairs =
        trp_split_axis(part(x, 3, TRP_SYM(0), rotated), 3, interleaved ? half : TRP_SYM(2),
                       interleaved ? TRP_SYM(2) : half);
    trp_value cosines = trp_insert_axis(rotation_cache(args, 1, half), member);
    trp_value sines = trp_insert_axis(rotation_cache(args, 2, half), member);
    trp_value signs =
        plus(times(trp_positions(args->graph, x->dtype, TRP_SYM(2), 4 - member), 2), -1);
    trp_value y =
        add(multiply(pairs, cosines), multiply(trp_reverse(pairs, member), multiply(sines, signs)));
    y = trp_merge_axes(expand_like(y, pairs), 3, 5);
    if (!trp_sym_same(rotated, size))
        y = trp_join(y, part(x, 3, rotated, trp_sym_sub(size, rotated)), 3);
    args->out[0] = trp_in(args, 0)->rank == 3 ? trp_merge_heads(y) : y;
}

static const trp_op_def rows[] = {
    {"Attention", 23, 3, 7, 4, TRP_FLOATS, attention},
    {"FlexAttention", 1, 3, 3, 1, TRP_FLOATS, flex_attention, TRP_IN_F32,
     .domain = "ai.onnx.preview"},
    {"LinearAttention", 27, 3, 6, 3, TRP_FLOATS, linear_attention, .ignored = "chunk_size"},
    {"RotaryEmbedding", 23, 3, 4, 1, TRP_FLOATS, rotary_embedding, TRP_IN_F32},
};
TRP_FAMILY(trp_attention_ops, "Attention", rows);
