#include "packing.h"

#include "halves.h"
#include "scalar.h"

#include <string.h>

enum {
    FILTERS_INNERMOST = 1,
    HALVES
};

/* Returns the number of elements, or 0 if a size is not known or the elements repeat. */
static int64_t packed_strides(const trp_operand *weights, int64_t *strides)
{
    int64_t count = 1;
    for (int turn = 0; turn < weights->rank; turn++) {
        int axis = turn < 2 ? turn : weights->rank + 1 - turn;
        strides[axis] = count;
        int64_t size = weights->dims[axis], stride = weights->strides[axis];
        bool is_packable = size != TRP_UNKNOWN && stride != TRP_UNKNOWN && (stride || size == 1);
        count *= is_packable ? size : 0;
    }
    return count;
}

static bool has_filters_to_pack(const trp_launch *launch)
{
    const trp_operand *weights = &launch->operands[1];
    return launch->primitive == TRP_PRIM_CONV && weights->flags & TRP_OPERAND_CONSTANT &&
           weights->offset != TRP_UNKNOWN &&
           packed_strides(weights, (int64_t[TRP_MAX_RANK]){0}) > 0;
}

const trp_launch *trp_vk_as_packed(const trp_launch *launch, const trp_vk_packed *packed,
                                   trp_vk_packed_launch *room)
{
    if (!is_packed(packed))
        return launch;
    memcpy(room->operands, launch->operands,
           (size_t)launch->operand_count * sizeof *room->operands);
    trp_operand *weights = &room->operands[packed->operand];
    if (packed->encoding.bits) {
        memset(room->strides, 0, sizeof room->strides);
        room->strides[weights->rank - 2] = 1;
        room->strides[weights->rank - 1] = packed->encoding.blocks * packed->encoding.block_size;
        weights->encoding = &packed->encoding;
    } else {
        packed_strides(weights, room->strides);
    }
    weights->strides = room->strides;
    weights->offset = 0;
    room->launch = *launch;
    room->launch.operands = room->operands;
    return &room->launch;
}

/* Takes a few filters at a time, so that reads and writes both use whole cache lines. */
static void fill(void *context, const void *elements, void *packed)
{
    const trp_operand *weights = context;
    const int64_t filters = weights->dims[0], block = 16;
    int64_t size = trp_vk_type_of(weights->dtype)->size, strides[TRP_MAX_RANK];
    int64_t depth = packed_strides(weights, strides) / filters;
    for (int64_t first = 0; first < filters; first += block) {
        for (int64_t k = 0; k < depth; k++) {
            int64_t from = 0, to = 0, rest = k;
            for (int axis = weights->rank - 1; axis > 0; rest /= weights->dims[axis--]) {
                from += rest % weights->dims[axis] * weights->strides[axis];
                to += rest % weights->dims[axis] * strides[axis];
            }
            for (int64_t filter = first; filter < MIN(first + block, filters); filter++) {
                const char *source =
                    (const char *)elements + (from + filter * weights->strides[0]) * size;
                char *target = (char *)packed + (to + filter) * size;
                /* Fixed sizes, so that none is a call. */
                if (size == 4)
                    memcpy(target, source, 4);
                else if (size == 2)
                    memcpy(target, source, 2);
                else
                    *target = *source;
            }
        }
    }
}

trp_status trp_vk_pack(const trp_vk_device *device, const trp_launch *launch, trp_vk_packed *out,
                       trp_error *error)
{
    *out = (trp_vk_packed){.operand = launch->primitive != TRP_PRIM_GATHER};
    if (launch->operand_count < 2)
        return TRP_OK;
    trp_operand weights = launch->operands[out->operand];
    const void *packed = NULL;
    if (weights.encoding) {
        out->encoding = *weights.encoding;
    } else if (has_filters_to_pack(launch)) {
        int64_t count = packed_strides(&weights, (int64_t[TRP_MAX_RANK]){0});
        size_t size = (size_t)(count * trp_vk_type_of(weights.dtype)->size);
        TRY(device->host->pack(&weights, FILTERS_INNERMOST, size, fill, &weights, &packed, error));
    } else if (trp_vk_plan_halves(launch, &out->encoding)) {
        trp_vk_halving job = {device->pool, &weights, &out->encoding};
        TRY(device->host->pack(&weights, HALVES, (size_t)out->encoding.size, trp_vk_fill_halves,
                               &job, &packed, error));
    }
    out->address = (uintptr_t)packed;
    return TRP_OK;
}
