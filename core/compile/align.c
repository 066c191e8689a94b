#include "compile/align.h"

#include "compile/passes.h"

/* A stretch of an axis on one side that matches a stretch on the other. */
typedef struct piece {
    trp_sym size;
    int axis[2];
    trp_sym step[2];
    bool in_row;
} piece;

typedef struct matching {
    const trp_node *nodes[2];
    const trp_use *uses[2];
    uint32_t unmatched[2]; /* Axes of size above 1 that no piece covers yet. */
    piece pieces[4 * TRP_MAX_RANK];
    int count;
} matching;

static int axis_with_stride(const matching *match, int side, trp_sym stride)
{
    for (int axis = match->nodes[side]->rank - 1; axis >= 0; axis--)
        if (match->unmatched[side] >> axis & 1 &&
            trp_sym_same(match->uses[side]->strides[axis], stride))
            return axis;
    return -1;
}

/* Walks both sides outwards from `stride`, cutting their axes where either has a boundary. A stride
 * of 0 walks the axes along which both repeat. */
static bool walk(matching *match, trp_sym stride)
{
    piece next = {0};
    trp_sym rest[2] = {TRP_SYM(1), TRP_SYM(1)};
    for (;;) {
        for (int side = 0; side < 2; side++) {
            if (!trp_sym_is(rest[side], 1))
                continue;
            int axis = next.axis[side] = axis_with_stride(match, side, stride);
            if (axis < 0)
                continue;
            match->unmatched[side] &= ~(1u << axis);
            rest[side] = match->nodes[side]->dims[axis];
            next.step[side] = TRP_SYM(1);
        }
        if (next.axis[0] < 0 || next.axis[1] < 0)
            return next.axis[0] == next.axis[1];

        trp_sym quotient = TRP_SYM(1);
        int smaller = 0;
        if (!trp_sym_same(rest[0], rest[1]) && !trp_sym_divides(rest[1], rest[0], &quotient)) {
            smaller = 1;
            if (!trp_sym_divides(rest[0], rest[1], &quotient))
                return false;
        }
        next.size = rest[smaller];
        rest[smaller] = TRP_SYM(1);
        rest[!smaller] = quotient;
        match->pieces[match->count++] = next;
        stride = trp_sym_mul(stride, next.size);
        for (int side = 0; side < 2; side++)
            next.step[side] = trp_sym_mul(next.step[side], next.size);
    }
}

static bool is_row_axis(const trp_node *node, int axis)
{
    return axis >= node->rank - node->row_rank;
}

/* Gives the other side the axes along which only `side` repeats. */
static bool lift(matching *match, int side, trp_alignment *out)
{
    const trp_node *node = match->nodes[side];
    bool is_the_row = true;
    for (int axis = 0; axis < node->rank; axis++) {
        bool repeats = match->unmatched[side] >> axis & 1;
        if (repeats && !trp_sym_is(match->uses[side]->strides[axis], 0))
            return false;
        is_the_row &= repeats == is_row_axis(node, axis) || trp_sym_is(node->dims[axis], 1);
        if (repeats) {
            piece whole = {node->dims[axis], {-1, -1}, {TRP_SYM(1), TRP_SYM(1)}};
            whole.axis[side] = axis;
            match->pieces[match->count++] = whole;
        }
    }
    match->unmatched[side] = 0;
    out->per_row[!side] = is_the_row;
    out->repeats = !is_the_row;
    return match->nodes[!side]->row_rank == 0 && !trp_is_product(match->nodes[!side]) &&
           (is_the_row || side == TRP_CONSUMER);
}

static bool mark_rows(matching *match)
{
    for (piece *each = match->pieces; each < match->pieces + match->count; each++) {
        bool in_row[2];
        for (int side = 0; side < 2; side++)
            in_row[side] = is_row_axis(match->nodes[side], each->axis[side]);
        if (match->nodes[0]->row_rank && match->nodes[1]->row_rank && in_row[0] != in_row[1])
            return false;
        each->in_row = in_row[0] || in_row[1];
    }
    return true;
}

static trp_sym stride_along(const trp_use *use, int axis, trp_sym step)
{
    return axis < 0 ? TRP_SYM(0) : trp_sym_mul(use->strides[axis], step);
}

/* Whether one side sees two pieces as a single axis. */
static bool adjacent_for(const matching *match, int side, const piece *outer, const piece *inner)
{
    const trp_node *node = match->nodes[side];
    if (trp_counts_along(node, TRP_ANY_AXIS))
        return false;
    for (size_t i = node->own_uses; i < node->uses.count; i++) {
        const trp_use *use = &node->uses.items[i];
        trp_sym span =
            trp_sym_mul(stride_along(use, inner->axis[side], inner->step[side]), inner->size);
        if (!trp_sym_same(stride_along(use, outer->axis[side], outer->step[side]), span))
            return false;
    }
    return outer->in_row == inner->in_row;
}

/* The pieces in the order of the anchor's axes, put together again where the other side allows. */
static int order_pieces(const matching *match, int anchor, piece *ordered)
{
    const trp_node *node = match->nodes[anchor];
    int count = 0;
    for (int axis = 0; axis < node->rank; axis++) {
        int first = count;
        for (int i = match->count - 1; i >= 0; i--) {
            piece inner = match->pieces[i];
            if (inner.axis[anchor] != axis)
                continue;
            if (count > first && adjacent_for(match, !anchor, &ordered[count - 1], &inner))
                inner.size = trp_sym_mul(ordered[--count].size, inner.size);
            ordered[count++] = inner;
        }
        if (count == first) {
            ordered[count] = (piece){.axis = {-1, -1}, .step = {TRP_SYM(1), TRP_SYM(1)}};
            ordered[count].in_row = is_row_axis(node, axis);
            ordered[count++].axis[anchor] = axis;
        }
        if (count == first + 1)
            ordered[first].size = node->dims[axis];
    }
    return count;
}

static bool lay_out(const matching *match, int anchor, trp_alignment *out)
{
    piece ordered[5 * TRP_MAX_RANK];
    int count = order_pieces(match, anchor, ordered);
    if (count > TRP_MAX_RANK)
        return false;
    for (int rows = 0; rows < 2; rows++) {
        for (const piece *each = ordered; each < ordered + count; each++) {
            if (each->in_row != rows)
                continue;
            out->dims[out->rank] = each->size;
            for (int side = 0; side < 2; side++) {
                out->axes[side][out->rank] = each->axis[side];
                out->steps[side][out->rank] = each->step[side];
            }
            out->rank++;
            out->row_rank += rows;
        }
    }
    out->unchanged[anchor] = count == match->nodes[anchor]->rank;
    for (int axis = 0; axis < count; axis++)
        out->unchanged[anchor] &= out->axes[anchor][axis] == axis;
    if (trp_is_product(match->nodes[anchor]))
        return out->unchanged[anchor] && out->row_rank == 0;
    return out->row_rank > 0 || match->nodes[0]->row_rank + match->nodes[1]->row_rank == 0;
}

bool trp_align(const trp_node *producer, const trp_use *store, const trp_node *consumer,
               const trp_use *load, trp_alignment *out)
{
    matching match;
    match.count = 0;
    for (int side = 0; side < 2; side++) {
        match.nodes[side] = side ? consumer : producer;
        match.uses[side] = side ? load : store;
        match.unmatched[side] = 0;
        for (int axis = 0; axis < match.nodes[side]->rank; axis++) {
            if (trp_sym_is(match.nodes[side]->dims[axis], 0))
                return false;
            match.unmatched[side] |= (uint32_t)!trp_sym_is(match.nodes[side]->dims[axis], 1)
                                     << axis;
        }
    }
    *out = (trp_alignment){0};
    if (!trp_sym_same(store->offset, load->offset) || !walk(&match, TRP_SYM(1)))
        return false;

    int anchor = trp_is_product(consumer) ? TRP_CONSUMER : TRP_PRODUCER;
    if (match.unmatched[0] && match.unmatched[1]) {
        if (!walk(&match, TRP_SYM(0)))
            return false;
    } else if (match.unmatched[0] || match.unmatched[1]) {
        anchor = match.unmatched[0] ? TRP_PRODUCER : TRP_CONSUMER;
        if (!lift(&match, anchor, out))
            return false;
    }
    return !match.unmatched[0] && !match.unmatched[1] && mark_rows(&match) &&
           lay_out(&match, anchor, out);
}

void trp_align_alike(const trp_node *node, trp_alignment *out)
{
    *out = (trp_alignment){.rank = node->rank, .unchanged = {true, true}};
    for (int axis = 0; axis < node->rank; axis++) {
        out->dims[axis] = node->dims[axis];
        out->axes[TRP_PRODUCER][axis] = out->axes[TRP_CONSUMER][axis] = axis;
    }
}

int trp_aligned_index(const trp_alignment *alignment, int side, const trp_node *node, int axis)
{
    for (int common = 0; common < alignment->rank; common++)
        if (alignment->axes[side][common] == axis)
            return trp_sym_same(alignment->dims[common], node->dims[axis]) ? common : -2;
    return trp_sym_is(node->dims[axis], 1) ? -1 : -2;
}

void trp_aligned_strides(const trp_alignment *alignment, int side, const trp_use *use,
                         trp_sym *strides)
{
    for (int axis = 0; axis < alignment->rank; axis++)
        strides[axis] =
            stride_along(use, alignment->axes[side][axis], alignment->steps[side][axis]);
}
