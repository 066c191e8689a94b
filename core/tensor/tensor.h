/* The public tensor. */
#pragma once

#include "tensor/dtype.h"

struct trp_tensor {
    trp_dtype dtype;
    size_t rank, count;
    void *data;
    void (*destroy)(trp_tensor *tensor);
    const void *owner; /* For `destroy`. */
    int64_t dims[TRP_MAX_RANK];
    /* Of a state's value: the caller chose its length, and no run has changed that since. */
    bool has_given_length;
};

/* Strings as one piece of memory: the elements, then each one's text and a zero byte. The size
 * stops at TRP_MAX_TENSOR_BYTES, which no allocator gives. */
size_t trp_packed_strings_size(const trp_string *strings, size_t count);
void trp_pack_strings(void *to, const trp_string *strings, size_t count);

/* Checks of what a caller says about its elements. */
trp_status trp_check_elements(trp_dtype dtype, size_t rank, const int64_t *dims, size_t *out_bytes,
                              trp_error *error);
trp_status trp_check_address(trp_dtype dtype, const void *data, size_t bytes, trp_error *error);
