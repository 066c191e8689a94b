/* ONNX Runtime's forms of attention, as the standard one. */
#include "graph/pairs.h"
#include "ops/attention.h"
#include "ops/compose.h"

static trp_value attend(const trp_node_args *args, trp_attention given)
{
    double scale = trp_attr_real(args, "scale", 0);
    given.scale = scale != 0 ? scale : NAN;
    given.softcap = trp_attr_real(args, "softcap", 0);
    given.has_f64_softmax = given.query->dtype == TRP_F64;
    return trp_merge_heads(trp_attend(given, 0, NULL));
}

/* Attention under inputs `padding` and `bias`. Padding is given by each sequence's length, or by
 * zeros for each key, or for each query and key. */
static trp_value attend_masked(const trp_node_args *args, trp_attention given, size_t padding,
                               size_t bias)
{
    trp_value mask = NULL, zero = number(given.query, 0),
              keys = trp_iota(args->graph, given.key->dims[2]);
    trp_value filter = number(zero, trp_attr_real(args, "mask_filter_value", -10000));
    if (trp_in(args, padding)) {
        trp_value shown = trp_cast(trp_expect_rank(args, padding, 1, 3), TRP_I64);
        if (shown->rank == 1) {
            TRP_EXPECT_DIMS(args, padding, given.query->dims[0]);
            shown = less(keys, trp_append_axes(shown, 3));
        } else {
            /* One number for all keys changes no softmax. */
            const trp_sym is_one =
                shown->rank == 2 ? trp_sym_equal(shown->dims[1], TRP_SYM(1)) : TRP_SYM(0);
            shown = less(number(shown, 0), trp_insert_axes(shown, 1, 4 - shown->rank));
            if (trp_sym_is_late(is_one) || trp_decide(args->graph, is_one, false))
                shown = either(shown, sym_number(shown, is_one));
        }
        mask = trp_select(shown, zero, filter);
    }
    if (trp_attr_flag(args, "unidirectional", false)) {
        trp_sym past = trp_sym_sub(given.key->dims[2], given.query->dims[2]);
        trp_value queries = trp_positions(args->graph, TRP_I64, given.query->dims[2], 1);
        given.last_key = add(queries, sym_number(queries, past));
    }
    if (trp_in(args, bias)) {
        trp_value term = trp_cast(trp_expect_rank(args, bias, 4, 4), zero->dtype);
        mask = mask ? add(mask, term) : term;
    }
    given.bias = mask;
    given.may_hide_all = mask != NULL;
    return attend(args, given);
}

static void projected_attention(const trp_node_args *args)
{
    enum {
        X,
        WEIGHTS,
        BIAS,
        PADDING,
        PAST,
        SCORE_BIAS
    };
    trp_refuse_unless(args, "do_rotary", 0);
    trp_refuse_unless(args, "past_present_share_buffer", 0);
    trp_value x = trp_expect_rank(args, X, 3, 3), w = trp_expect_rank(args, WEIGHTS, 2, 2);
    bool is_uneven = trp_attr_ints(args, "qkv_hidden_sizes").count > 0;
    const int64_t *stated = trp_attr_counts(args, "qkv_hidden_sizes", 3, 1);
    trp_sym sizes[3];
    for (int i = 0; i < 3; i++)
        sizes[i] = is_uneven ? TRP_SYM(stated[i])
                             : trp_exact_quotient(args->graph, w->dims[1], TRP_SYM(3));
    trp_value made[3], biases[3];
    trp_cut(args, w, 1, (trp_syms){sizes, 3}, made);
    if (trp_in(args, BIAS))
        trp_cut(args, trp_expect_rank(args, BIAS, 1, 1), 0, (trp_syms){sizes, 3}, biases);
    for (int i = 0; i < 3; i++) {
        made[i] = trp_matmul(x, made[i]);
        made[i] = trp_split_heads(trp_in(args, BIAS) ? add(made[i], biases[i]) : made[i],
                                  trp_attr_count(args, "num_heads", 0));
    }
    if (trp_in(args, PAST)) {
        trp_value past = trp_expect_rank(args, PAST, 5, 5);
        TRP_REQUIRE(args->graph, trp_sym_equal(past->dims[0], TRP_SYM(2)), "the past has shape {}",
                    TRP_SHAPE_OF(past));
        for (int i = 0; i < 2; i++)
            made[1 + i] = trp_join(pick(past, 0, i), made[1 + i], 2);
    }
    trp_attention given = {made[0], made[1], made[2]};
    args->out[0] = attend_masked(args, given, PADDING, SCORE_BIAS);
    args->out[1] = trp_wants(args, 1) ? trp_stack(made + 1, 2, 0) : NULL;
}

static void multi_head_attention(const trp_node_args *args)
{
    enum {
        BIAS = 3,
        PADDING,
        SCORE_BIAS,
        PAST_KEY
    };
    trp_value made[3], biases[3];
    trp_sym sizes[3];
    for (size_t i = 0; i < 3; i++) {
        made[i] = trp_expect_rank(args, i, 3, i ? 4 : 3);
        sizes[i] =
            trp_extent(made[i], made[i]->rank == 3 ? axis_bit(2) : axis_bit(1) | axis_bit(3));
    }
    if (trp_in(args, BIAS))
        trp_cut(args, trp_expect_rank(args, BIAS, 1, 1), 0, (trp_syms){sizes, 3}, biases);
    for (size_t i = 0; i < 3; i++) {
        /* Keys and values that are in heads already have had their bias. */
        if (made[i]->rank == 3)
            made[i] = trp_split_heads(trp_in(args, BIAS) ? add(made[i], biases[i]) : made[i],
                                      trp_attr_count(args, "num_heads", 0));
        if (i == 1 && trp_attr_flag(args, "unidirectional", false))
            TRP_REQUIRE(args->graph,
                        trp_sym_or(trp_sym_equal(made[0]->dims[2], made[1]->dims[2]),
                                   trp_sym_equal(made[0]->dims[2], TRP_SYM(1))),
                        "causal attention needs a new key for each query, not {} for {}",
                        TRP_NUMBER(made[1]->dims[2]), TRP_NUMBER(made[0]->dims[2]));
        if (i > 0 && trp_in(args, PAST_KEY + i - 1))
            made[i] = trp_join(trp_expect_rank(args, PAST_KEY + i - 1, 4, 4), made[i], 2);
        args->out[i] = made[i];
    }
    trp_attention given = {made[0], made[1], made[2]};
    args->out[0] = attend_masked(args, given, PADDING, SCORE_BIAS);
}

/* Input `index`, as rows for `pairs` pairs. ONNX Runtime reads a wider one as if it were that wide.
 */
static trp_value rotation_cache(const trp_node_args *args, size_t index, int64_t pairs)
{
    trp_value cache = trp_expect_rank(args, index, 2, 2);
    TRP_REQUIRE(args->graph, trp_sym_less_equal(TRP_SYM(pairs), cache->dims[1]),
                "a cache of shape {} is too narrow for {} pairs", TRP_SHAPE_OF(cache),
                TRP_NUMBER(TRP_SYM(pairs)));
    trp_sym rows = cache->dims[0];
    return TRP_RESHAPE(part(flatten(cache), 0, TRP_SYM(0), sym_times(rows, pairs)), rows,
                       TRP_SYM(pairs));
}

/* Which positions the steps have: those given, or if that is NULL, a run from `first` on. */
typedef struct step_positions {
    trp_value given;
    trp_sym first;
} step_positions;

/* x has rank 4, and the caches are inputs `cosines` and the next. If `size` is 0, they say how many
 * elements turn. */
static trp_value rotated(const trp_node_args *args, trp_value x, step_positions at, size_t cosines,
                         bool interleaved, int64_t size)
{
    if (size == 0)
        size = 2 * trp_pin(args->graph, trp_expect_rank(args, cosines, 2, 2)->dims[1]);
    trp_value caches[2];
    for (size_t i = 0; i < 2; i++) {
        caches[i] = rotation_cache(args, cosines + i, size / 2);
        if (at.given)
            continue;
        const trp_sym end = trp_sym_add(at.first, x->dims[2]);
        TRP_REQUIRE(args->graph, trp_sym_less_equal(end, caches[i]->dims[0]),
                    "the sequence has {} positions, but the rotary cache only {}", TRP_NUMBER(end),
                    TRP_NUMBER(caches[i]->dims[0]));
        caches[i] = trp_insert_axis(part(caches[i], 0, at.first, x->dims[2]), 0);
    }
    return *TRP_STANDARD(args, "RotaryEmbedding", TRP_INPUTS(x, caches[0], caches[1], at.given),
                         TRP_ATTRS(TRP_INT_ATTR("interleaved", interleaved),
                                   TRP_INT_ATTR("rotary_embedding_dim", size)));
}

static void rotary_embedding(const trp_node_args *args)
{
    trp_refuse_unless(args, "is_packed_batching", 0);
    trp_value x = trp_expect_rank(args, 0, 3, 4), positions = trp_expect_type(args, 1, TRP_INDICES);
    bool is_flat = x->rank == 3;
    int64_t size = *trp_attr_counts(args, "rotary_embedding_dim", 1, 0);
    int64_t count = *trp_attr_counts(args, "num_heads", 1, 0);
    if (is_flat && count == 0) {
        if (size)
            TRP_REJECT(args, "rotary_embedding_dim needs num_heads");
        trp_sym head = sym_times(trp_expect_rank(args, 2, 2, 2)->dims[1], 2);
        count = trp_pin(args->graph, trp_exact_quotient(args->graph, x->dims[2], head));
    }
    if (is_flat)
        x = trp_split_heads(x, TRP_MAX(count, 1));
    /* One number is the first position. */
    if (positions->rank < 2)
        positions = trp_insert_axis(add(trp_positions(args->graph, positions->dtype, x->dims[2], 0),
                                        trp_scalar_input(args, 1)),
                                    0);
    x = rotated(args, x, (step_positions){positions}, 2, trp_attr_flag(args, "interleaved", false),
                size);
    args->out[0] = is_flat ? trp_merge_heads(x) : x;
}

enum {
    PAST_KEY = 3,
    LAST_POSITIONS = PAST_KEY + 2,
    TOTAL_LENGTH,
    COSINES,
    POSITIONS = COSINES + 2
};

static trp_attention grouped_heads(const trp_node_args *args)
{
    int64_t queries = trp_attr_count(args, "num_heads", 0),
            keys = trp_attr_count(args, "kv_num_heads", 0);
    trp_value x = trp_expect_rank(args, 0, 3, 3);
    if (trp_in(args, 1))
        return (trp_attention){trp_split_heads(x, queries),
                               trp_split_heads(trp_expect_rank(args, 1, 3, 3), keys),
                               trp_split_heads(trp_expect_rank(args, 2, 3, 3), keys)};
    trp_value packed[3];
    trp_cut(args, trp_split_heads(x, queries + 2 * keys), 1,
            (trp_syms){(trp_sym[]){TRP_SYM(queries), TRP_SYM(keys), TRP_SYM(keys)}, 3}, packed);
    return (trp_attention){packed[0], packed[1], packed[2]};
}

static trp_value past_of(const trp_node_args *args, size_t index, trp_value steps)
{
    if (!trp_in(args, index))
        return trp_filled_like(steps, 2, TRP_SYM(0), number(steps, 0));
    return TRP_EXPECT_DIMS(args, index, steps->dims[0], steps->dims[1],
                           trp_expect_rank(args, index, 4, 4)->dims[2], steps->dims[3]);
}

/* The past, made long enough, with the new steps at `places`. */
static trp_value with_steps_at(trp_value past, trp_sym total, trp_value steps, trp_value places)
{
    trp_sym missing = trp_sym_max(trp_sym_sub(total, past->dims[2]), TRP_SYM(0));
    return trp_put_along(TRP_OP_STORE, trp_pad_axis(past, 2, TRP_SYM(0), missing, number(steps, 0)),
                         2, expand_like(places, steps), steps);
}

/* A first prompt counts up from the first id, in every sequence. */
static trp_value stated_positions(const trp_node_args *args, trp_sym steps)
{
    trp_expect_type(args, POSITIONS, TRP_INDICES);
    trp_value ids = trp_cast(trp_expect_rank(args, POSITIONS, 2, 2), TRP_I64);
    trp_value counted =
        add(trp_take(flatten(ids), 0, number(ids, 0)), trp_iota(args->graph, steps));
    trp_value is_first =
        equal(trp_cast(trp_scalar_input(args, TOTAL_LENGTH), TRP_I64), sym_number(ids, steps));
    return trp_select(is_first, counted, ids);
}

/* Whether the caches have a fixed capacity, and drop positions that have left the window. One that
 * is shorter than the window, or that a state has grown, just grows: attention sees the same. */
static bool evicts(const trp_node_args *args, trp_value past, int64_t window)
{
    if (!trp_attr_flag(args, "sliding_window_cache", false))
        return false;
    if (window <= 0)
        TRP_REJECT(args, "sliding_window_cache needs a positive local_window_size");
    const trp_sym holds_window = trp_sym_less_equal(TRP_SYM(window), past->dims[2]);
    return trp_decide(args->graph, trp_sym_and(trp_may_have_spare_room(past), holds_window), false);
}

/* How many of the first `count` positions such a cache has dropped. Each time that it overflows, it
 * drops all that the window no longer needs. */
static trp_value evicted(trp_value count, trp_sym capacity, int64_t window)
{
    trp_value at_once = sym_number(count, trp_sym_sub(capacity, TRP_SYM(window - 1)));
    trp_value spare =
        maximum(subtract(count, sym_number(count, TRP_SYM(window))), number(count, 0));
    return multiply(divide(spare, at_once), at_once);
}

/* As many rows of a cache as its capacity, from each sequence's `start` on. */
static trp_value rows_from(trp_value cache, trp_value start, trp_sym capacity)
{
    trp_value rows = minimum(add(start, trp_iota(cache->graph, capacity)),
                             sym_number(start, sym_plus(cache->dims[2], -1)));
    rows = trp_append_axes(trp_insert_axis(rows, 1), 1);
    return trp_take_along(
        cache, 2,
        trp_expand(rows, TRP_DIMS(cache->dims[0], cache->dims[1], capacity, cache->dims[3])));
}

/* Unless the cache is preallocated, any other total would overwrite a position or leave a gap. */
static void check_total(trp_value past, trp_sym steps, trp_sym total)
{
    const trp_sym held = past->dims[2];
    const trp_sym fits =
        trp_sym_and(trp_sym_less_equal(steps, total), trp_sym_less_equal(total, held));
    TRP_REQUIRE(past->graph,
                trp_sym_or(trp_sym_equal(total, trp_sym_add(held, steps)),
                           trp_sym_and(fits, trp_may_have_spare_room(past))),
                "the total length is {}, but there are {} past positions and {} new ones; an "
                "attention mask must cover exactly both",
                TRP_NUMBER(total), TRP_NUMBER(held), TRP_NUMBER(steps));
}

static void check_shortest(trp_value last, trp_sym least)
{
    trp_value lengths = add(last, number(last, 1));
    trp_sym shortest = trp_only_sym(trp_reduce(TRP_OP_REDUCE_MIN, lengths, axis_bit(0)));
    TRP_REQUIRE(last->graph, trp_sym_less_equal(least, shortest),
                "seqlens_k, or the attention mask, gives a sequence {} positions, but it needs {}",
                TRP_NUMBER(shortest), TRP_NUMBER(least));
}

static void group_query_attention(const trp_node_args *args)
{
    trp_refuse_unless(args, "qk_output", 0);
    TRP_CHOICE(args, "k_quant_type", "NONE");
    TRP_CHOICE(args, "v_quant_type", "NONE");
    trp_refuse_unless(args, "causal", 1);
    if (trp_attr_int(args, "smooth_softmax", 0) == 1)
        TRP_REFUSE(args, "smooth_softmax is not supported");
    trp_attention given = grouped_heads(args);
    trp_sym batch = given.query->dims[0], steps = given.query->dims[2];
    trp_value pasts[] = {past_of(args, PAST_KEY, given.key),
                         past_of(args, PAST_KEY + 1, given.value)};
    trp_value last = TRP_RESHAPE(
        trp_cast(trp_expect_type(args, LAST_POSITIONS, TRP_INDICES), TRP_I64), batch, TRP_SYM(1));
    /* Ordinarily the past has no spare room and no sequence is padded, so the steps follow it. */
    const trp_sym total = trp_sym_input(args, TOTAL_LENGTH), past = pasts[0]->dims[2];
    const trp_sym is_full = trp_sym_and(trp_sym_equal(total, trp_sym_add(past, steps)),
                                        trp_sym_equal(past, pasts[1]->dims[2]));
    const int64_t window = trp_attr_int(args, "local_window_size", -1);
    const bool slides = evicts(args, pasts[0], window);
    const bool appends = !slides && !trp_sym_is_late(is_full) &&
                         trp_decide(args->graph, is_full, true) &&
                         trp_assume_all_are(last, sym_plus(total, -1));
    if (slides)
        TRP_EXPECT_DIMS(args, PAST_KEY + 1, batch, pasts[0]->dims[1], past, given.value->dims[3]);
    for (size_t i = 0; i < 2 && !appends && !slides; i++)
        check_total(pasts[i], steps, total);
    /* A first prompt may be padded at its end, and still starts at 0. */
    if (!appends)
        check_shortest(
            last, slides ? steps : trp_sym_select(trp_sym_equal(total, steps), TRP_SYM(1), steps));
    trp_value first =
        appends ? trp_insert_axes(sym_number(last, past), 0, 2)
                : maximum(subtract(last, sym_number(last, sym_plus(steps, -1))), number(last, 0));
    trp_value places = add(first, trp_iota(args->graph, steps));
    bool interleaved = trp_attr_flag(args, "rotary_interleaved", false);
    if (trp_attr_flag(args, "do_rotary", false)) {
        step_positions at = {appends ? NULL : places, past};
        if (trp_in(args, POSITIONS))
            at.given = stated_positions(args, steps);
        given.query = rotated(args, given.query, at, COSINES, interleaved, 0);
        given.key = rotated(args, given.key, at, COSINES, interleaved, 0);
    }
    /* A sliding cache is extended for attention, and only then drops its oldest rows. */
    trp_value dropped = slides ? evicted(first, past, window) : NULL;
    const trp_sym room = slides ? trp_sym_add(past, steps) : total;
    places = slides ? subtract(places, dropped) : places;
    given.last_key = places = trp_append_axes(trp_insert_axis(places, 1), 1);
    if (window > 0)
        given.first_key = subtract(places, trp_integer(args->graph, TRP_I64, window - 1));
    trp_value *caches[] = {&given.key, &given.value};
    for (size_t i = 0; i < 2; i++) {
        /* A cache of 16-bit floats stays in 16 bits, and is widened only as it is read. */
        trp_value added = trp_in(args, PAST_KEY + i) ? trp_rounded(*caches[i]) : *caches[i];
        args->out[1 + i] =
            appends ? trp_join(pasts[i], added, 2) : with_steps_at(pasts[i], room, added, places);
        *caches[i] = widen(args->out[1 + i]);
    }
    given.query = widen(given.query);
    args->out[0] = trp_cast(attend(args, given), trp_in(args, 0)->dtype);
    for (size_t i = 1; i <= 2; i++) {
        if (slides) {
            trp_value after = evicted(add(last, number(last, 1)), past, window);
            args->out[i] = rows_from(args->out[i], subtract(after, dropped), past);
        }
        trp_note_takes_spare_room(args->out[i]);
    }
}

static const trp_op_def rows[] = {
    {"Attention", 1, 2, 7, 2, TRP_FLOATS, projected_attention, TRP_IN_F32, TRP_MICROSOFT,
     .limits = "No rotation, shared buffer or left padding.", .ignored = "rotary_embedding_dim"},
    {"GroupQueryAttention", 1, 1, 17, 3, TRP_FLOATS, group_query_attention, TRP_MICROSOFT,
     .limits = "No inputs after position_ids, and no smooth softmax.",
     .ignored = "k_norm_epsilon kv_cache_bit_width q_norm_epsilon qk_norm_epsilon",
     .ignored_inputs = 7 << COSINES},
    {"MultiHeadAttention", 1, 3, 10, 3, TRP_FLOATS, multi_head_attention, TRP_IN_F32, TRP_MICROSOFT,
     .limits = "No packed inputs, shared buffer or left padding."},
    {"RotaryEmbedding", 1, 4, 4, 1, TRP_FLOATS, rotary_embedding, TRP_IN_F32, TRP_MICROSOFT,
     .ignored = "scale"},
};
TRP_FAMILY(trp_microsoft_attention_ops, "ONNX Runtime's attention", rows);
