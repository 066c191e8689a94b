#include "ops/scope.h"
#include "ops/window.h"

trp_geometry trp_conv_geometry(const trp_node_args *args, trp_value x, trp_value weights)
{
    if (x->rank < 3 || weights->rank != x->rank)
        TRP_MISFIT(args, "the input has rank %d and the weights %d; both need one of at least 3",
                   x->rank, weights->rank);
    return trp_read_geometry(args, x->rank - 2, weights->dims + 2);
}

/* Converters from TensorFlow write a convolution's padding as a Pad before it, which is a copy. */
static trp_value absorb_pad(const trp_node_args *args, trp_geometry *geometry)
{
    const trp_node_args *pad = trp_private_producer(args, 0);
    trp_sym before[TRP_MAX_RANK], after[TRP_MAX_RANK];
    if (!pad || trp_attr_auto_pad(args) >= TRP_SAME_UPPER ||
        !trp_pads_image_with_zeros(pad, before, after))
        return trp_in(args, 0);
    for (int i = 0; i < geometry->window.fixed.rank; i++) {
        geometry->window.pads[i] = trp_sym_add(geometry->window.pads[i], before[2 + i]);
        geometry->end_pads[i] = trp_sym_add(geometry->end_pads[i], after[2 + i]);
    }
    return trp_in(pad, 0);
}

trp_value trp_convolve(const trp_node_args *args, trp_value x, trp_value weights)
{
    trp_geometry geometry = trp_conv_geometry(args, x, weights);
    if (x == trp_in(args, 0))
        x = absorb_pad(args, &geometry);
    trp_fit_geometry(args, &geometry, x->dims + 2);
    return trp_conv(x, weights, &geometry.window);
}

trp_value trp_add_bias(const trp_node_args *args, trp_value y, size_t index)
{
    if (!trp_in(args, index))
        return y;
    return add(y, trp_append_axes(TRP_EXPECT_DIMS(args, index, y->dims[1]), y->rank - 2));
}

static void conv(const trp_node_args *args)
{
    args->out[0] = trp_add_bias(args, trp_convolve(args, trp_in(args, 0), trp_in(args, 1)), 2);
}

/* ---- ConvTranspose ----
 *
 * Output position q * stride + r is the sum over t of x[q - t] * w[t * stride + r]. So an ordinary
 * convolution with one output channel for each phase r does it, and multiplies no inserted zeros.
 */

static int64_t phase_taps(const trp_window *window, int axis)
{
    return (window_span(window, axis) - 1) / window->strides[axis] + 1;
}

/* From [C, M / groups, kernel...] to [groups * phases * M / groups, C / groups, taps...]. With the
 * channels inside the phases, the result is put in order by copying runs. */
static trp_value phase_weights(trp_value w, const trp_window *window)
{
    trp_value zero = number(w, 0);
    for (int i = window->rank; i-- > 0;) {
        int axis = 2 + i;
        int64_t span = window_span(window, i), taps = phase_taps(window, i);
        w = trp_pad_axis(trp_insert_axis(w, axis + 1), axis + 1, TRP_SYM(0),
                         TRP_SYM(window->dilations[i] - 1), zero);
        w = part(trp_merge_axes(w, axis, axis + 2), axis, TRP_SYM(0), TRP_SYM(span));
        w = trp_pad_axis(w, axis, TRP_SYM(0), TRP_SYM(taps * window->strides[i] - span), zero);
        w = trp_reverse(trp_split_axis(w, axis, TRP_SYM(taps), TRP_SYM(window->strides[i])), axis);
    }
    for (int i = 0; i < window->rank; i++)
        w = trp_move_axis(w, 3 + 2 * i, 2 + i);
    trp_sym groups = TRP_SYM(window->groups);
    w = trp_split_axis(w, 0, groups, trp_exact_quotient(w->graph, w->dims[0], groups));
    w = trp_move_axis(trp_move_axis(w, 2, 2 + window->rank), 1, 2 + window->rank);
    return trp_merge_axes(w, 0, 2 + window->rank);
}

/* Sets the pads, which here crop the full result, and the output's dims. */
static void fit_transposed(const trp_node_args *args, trp_geometry *geometry, const trp_sym *dims)
{
    trp_sym_window *window = &geometry->window;
    size_t rank = (size_t)window->fixed.rank;
    trp_auto_pad mode = trp_attr_auto_pad(args);
    const int64_t *extra = trp_attr_counts(args, "output_padding", rank, 0);
    size_t stated = trp_attr_ints(args, "output_shape").count, skipped = stated == rank + 2 ? 2 : 0;
    const int64_t *shape = trp_attr_counts(args, "output_shape", rank + skipped, 0) + skipped;
    for (int i = 0; i < window->fixed.rank; i++) {
        int64_t stride = window->fixed.strides[i];
        trp_sym full = sym_plus(sym_times(sym_plus(dims[i], -1), stride),
                                window_span(&window->fixed, i) + extra[i]);
        if (stated || mode >= TRP_SAME_UPPER) {
            window->output_dims[i] = stated ? TRP_SYM(shape[i]) : sym_times(dims[i], stride);
            trp_sym total = trp_sym_max(trp_sym_sub(full, window->output_dims[i]), TRP_SYM(0));
            window->pads[i] =
                trp_sym_floor_div(sym_plus(total, mode != TRP_SAME_UPPER), TRP_SYM(2));
        } else {
            window->output_dims[i] =
                trp_sym_sub(full, trp_sym_add(window->pads[i], geometry->end_pads[i]));
        }
    }
    trp_checked_dims(args, (trp_syms){window->output_dims, rank});
}

static void conv_transpose(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), weights = trp_in(args, 1);
    trp_geometry geometry = trp_conv_geometry(args, x, weights);
    TRP_REQUIRE(args->graph, trp_sym_equal(x->dims[1], weights->dims[0]),
                "an input of shape {} does not fit weights of shape {}", TRP_SHAPE_OF(x),
                TRP_SHAPE_OF(weights));
    fit_transposed(args, &geometry, x->dims + 2);
    const trp_sym_window *target = &geometry.window;
    int rank = target->fixed.rank;
    trp_sym_window phases = {.fixed = {rank, target->fixed.groups}};
    trp_sym dims[TRP_MAX_RANK] = {x->dims[0], TRP_SYM(target->fixed.groups)};
    dims[2 + rank] = weights->dims[1];
    for (int i = 0; i < rank; i++) {
        phases.fixed.sizes[i] = phase_taps(&target->fixed, i);
        phases.fixed.strides[i] = phases.fixed.dilations[i] = 1;
        phases.pads[i] = TRP_SYM(phases.fixed.sizes[i] - 1);
        dims[2 + i] = TRP_SYM(target->fixed.strides[i]);
        dims[3 + rank + i] = phases.output_dims[i] =
            trp_sym_ceil_div(trp_sym_add(target->pads[i], target->output_dims[i]), dims[2 + i]);
    }
    trp_value y = trp_conv(x, phase_weights(weights, &target->fixed), &phases);
    /* Added here, the bias is part of the convolution's epilogue. */
    if (trp_in(args, 2)) {
        trp_value bias = TRP_EXPECT_DIMS(args, 2, sym_times(dims[2 + rank], target->fixed.groups));
        bias = trp_split_axis(bias, 0, dims[1], dims[2 + rank]);
        bias = trp_expand(trp_insert_axes(bias, 1, rank), 2 + rank, dims + 1);
        y = add(y, trp_append_axes(flatten(bias), rank));
    }
    y = trp_move_axis(trp_reshape(y, 3 + 2 * rank, dims), 2 + rank, 2);
    for (int i = 0; i < rank; i++)
        y = trp_move_axis(y, 3 + rank + i, 3 + 2 * i);
    dims[1] = sym_times(weights->dims[1], target->fixed.groups);
    for (int i = 0; i < rank; i++)
        dims[2 + i] = trp_sym_mul(dims[2 + i], phases.output_dims[i]);
    y = trp_reshape(y, 2 + rank, dims);
    for (int i = 0; i < rank; i++)
        y = part(y, 2 + i, target->pads[i], target->output_dims[i]);
    args->out[0] = y;
}

static void causal_conv_with_state(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 3, 3), weights = trp_expect_rank(args, 1, 3, 3);
    TRP_EXPECT_DIMS(args, 1, x->dims[1], TRP_SYM(1), weights->dims[2]);
    trp_sym_window window = trp_read_geometry(args, 1, &weights->dims[2]).window;
    window.fixed.groups = TRP_MAX(trp_pin(args->graph, x->dims[1]), 1);
    window.output_dims[0] = x->dims[2];
    window.fixed.dilations[0] = trp_attr_count(args, "dilation", 1);
    trp_sym kept = TRP_SYM((window.fixed.sizes[0] - 1) * window.fixed.dilations[0]);
    trp_value past = trp_in(args, 3) ? TRP_EXPECT_DIMS(args, 3, x->dims[0], x->dims[1], kept)
                                     : trp_filled_like(x, 2, kept, number(x, 0));
    trp_value history = trp_join(past, x, 2);
    trp_value y = trp_add_bias(args, trp_conv(history, weights, &window), 2);
    if (TRP_CHOICE(args, "activation", "none", "silu", "swish"))
        y = trp_activate(TRP_SWISH, y, 1, 0);
    args->out[0] = y;
    args->out[1] = part(history, 2, x->dims[2], kept);
}

static void col2im(const trp_node_args *args)
{
    trp_value columns = trp_expect_rank(args, 0, 3, 3);
    trp_syms image = trp_argument_syms(args, "image_shape", 1);
    trp_syms block = trp_argument_syms(args, "block_shape", 2);
    int rank = trp_checked_dims(args, image);
    if (block.count != image.count)
        TRP_MISFIT(args, "the image has %zu axes, but a block has %zu", image.count, block.count);
    trp_geometry geometry = trp_read_geometry(args, rank, block.items);
    trp_fit_geometry(args, &geometry, image.items);
    const trp_sym_window *window = &geometry.window;

    /* Each element's place in the flattened image, over [block..., positions...]. */
    trp_value place = trp_integer(args->graph, TRP_I64, 0);
    trp_value inside = trp_integer(args->graph, TRP_BOOL, 1);
    trp_sym dims[TRP_MAX_RANK] = {columns->dims[0]};
    for (int i = 0; i < rank; i++) {
        trp_value at = trp_window_positions(args->graph, window, i, 2 * rank - 1 - i, rank - 1 - i);
        place = add(multiply(place, sym_number(place, image.items[i])), at);
        inside = both(inside, trp_within(at, image.items[i]));
        dims[2 + i] = image.items[i];
    }
    trp_sym block_size = trp_extent(place, axis_span(0, rank));
    dims[1] = trp_exact_quotient(args->graph, columns->dims[1], block_size);
    TRP_EXPECT_DIMS(args, 0, dims[0], columns->dims[1],
                    trp_extent(place, axis_span(rank, 2 * rank)));
    trp_value updates = TRP_RESHAPE(columns, dims[0], dims[1], size_of(place));
    /* One slot past the image takes whatever falls in the padding. */
    trp_sym pixels = trp_sym_product(image.items, image.count);
    place = flatten(trp_select(inside, place, sym_number(place, pixels)));
    trp_value blank = trp_filled_like(updates, 2, sym_plus(pixels, 1), number(updates, 0));
    trp_value summed = trp_put_along(TRP_OP_ADD, blank, 2, expand_like(place, updates), updates);
    args->out[0] = trp_reshape(part(summed, 2, TRP_SYM(0), pixels), 2 + rank, dims);
}

static const trp_op_def rows[] = {
    {"CausalConvWithState", 27, 2, 4, 2, TRP_FLOATS, causal_conv_with_state},
    {"Col2Im", 18, 3, 3, 1, TRP_NUMBERS, col2im, TRP_IN_F32, TRP_WINDOW_LIMITS},
    {"Conv", 1, 2, 3, 1, TRP_FLOATS, conv, TRP_WINDOW_LIMITS},
    {"ConvTranspose", 1, 2, 3, 1, TRP_FLOATS, conv_transpose, TRP_WINDOW_LIMITS},
};
TRP_FAMILY(trp_convolution_ops, "Convolution", rows);
