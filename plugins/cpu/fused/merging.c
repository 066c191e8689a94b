#include "fused/merging.h"

#include <string.h>

int trp_stored_operand(const trp_launch *launch)
{
    int stored = TRP_NO_OPERAND;
    for (int i = 0; i < launch->operand_count; i++) {
        if (!(launch->operands[i].flags & TRP_OPERAND_WRITTEN))
            continue;
        if (stored != TRP_NO_OPERAND)
            return TRP_NO_OPERAND;
        stored = i;
    }
    return stored;
}

bool trp_launch_feeds(const trp_launch *producer, const trp_launch *consumer, int read)
{
    const uint32_t wanted = TRP_OPERAND_AS_STORED | TRP_OPERAND_LAST_USE;
    for (int i = 0; i < consumer->operand_count; i++)
        if (i != read && consumer->operands[i].tensor == consumer->operands[read].tensor)
            return false;
    return trp_stored_operand(producer) != TRP_NO_OPERAND &&
           (consumer->operands[read].flags & wanted) == wanted;
}

trp_status trp_merged_add(trp_merged *kernel, const trp_cpu_family *family,
                          const trp_launch *launch, int first_operand, trp_prepared *out,
                          trp_error *error)
{
    const trp_cpu_device *device = kernel->base.device;
    trp_prepared own = {0};
    trp_status status = family->prepare(device, &launch, 1, &own, error);
    if (status != TRP_OK) {
        trp_merged_release(kernel);
        trp_cpu_free(device, kernel);
        return status;
    }
    *(trp_cpu_kernel *)own.kernel = (trp_cpu_kernel){family, device};
    const size_t offset = (size_t)trp_cpu_round_up((int64_t)out->binding_size, 16);
    kernel->members[kernel->count++] = (trp_member){
        own.kernel, offset, first_operand, launch->operand_count, trp_stored_operand(launch)};
    out->binding_size = offset + own.binding_size;
    out->unused_operands |= own.unused_operands << first_operand;
    return TRP_OK;
}

void trp_merged_release(void *opaque)
{
    trp_merged *kernel = opaque;
    for (int i = 0; i < kernel->count; i++) {
        trp_dense_release(kernel->members[i].kernel);
        trp_cpu_free(kernel->base.device, kernel->members[i].kernel);
    }
}

trp_call trp_member_call(const trp_member *member, const trp_call *call, int64_t workspace_offset)
{
    trp_call own = *call;
    own.kernel = member->kernel;
    own.binding = trp_member_binding(member, call->binding);
    own.buffers += member->first_operand;
    own.workspace.offset += workspace_offset;
    return own;
}

trp_buffer *trp_member_redirect(const trp_member *member, const trp_buffer *buffers, void *target,
                                trp_buffer *copy)
{
    memcpy(copy, buffers, (size_t)member->operand_count * sizeof *copy);
    copy[member->stored_operand] = (trp_buffer){target};
    return copy;
}

void trp_member_launch(const trp_member *member, const trp_call *call, void *input, void *target)
{
    trp_call own = trp_member_call(member, call, 0);
    trp_buffer buffers[TRP_MAX_OPERANDS];
    own.buffers = memcpy(buffers, own.buffers, (size_t)member->operand_count * sizeof *buffers);
    if (input)
        buffers[0] = (trp_buffer){input};
    if (target)
        buffers[member->stored_operand] = (trp_buffer){target};
    trp_dense_launch(&own);
}
