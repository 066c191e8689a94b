/* What the kernels that do several launches share. */
#pragma once

#include "gemm/dense.h"

#define TRP_MAX_MERGED_OPERANDS 64 /* The bits of trp_prepared.unused_operands. */
#define TRP_MAX_MEMBERS 4

/* A matmul, conv or pool within a merged kernel. */
typedef struct trp_member {
    trp_dense_kernel *kernel;
    size_t binding_offset;
    int first_operand, operand_count;
    int stored_operand; /* TRP_NO_OPERAND unless there is just one. */
} trp_member;

typedef struct trp_merged {
    trp_cpu_kernel base;
    int count;
    trp_member members[TRP_MAX_MEMBERS];
} trp_merged;

/* TRP_NO_OPERAND unless it writes just one. */
int trp_stored_operand(const trp_launch *launch);
/* Whether all that one launch writes is operand `read` of the next, and is of no other use. */
bool trp_launch_feeds(const trp_launch *producer, const trp_launch *consumer, int read);
/* Prepares a launch as the kernel's next member, whose binding follows those so far. Its operands
 * start at `first_operand`. On failure, frees the kernel. */
trp_status trp_merged_add(trp_merged *kernel, const trp_cpu_family *family,
                          const trp_launch *launch, int first_operand, trp_prepared *out,
                          trp_error *error);
void trp_merged_release(void *opaque);
/* A member's part of a call. */
trp_call trp_member_call(const trp_member *member, const trp_call *call, int64_t workspace_offset);
/* Copies a member's buffers, but for its result, which goes to `target`. Returns the copy. */
trp_buffer *trp_member_redirect(const trp_member *member, const trp_buffer *buffers, void *target,
                                trp_buffer *copy);

/* Launches a member by itself, on `input` and into `target` where those are not NULL. */
void trp_member_launch(const trp_member *member, const trp_call *call, void *input, void *target);

static inline trp_dense_binding *trp_member_binding(const trp_member *member, const void *binding)
{
    return trp_offset_by(binding, (int64_t)member->binding_offset);
}
