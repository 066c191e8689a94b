/* Tensors: an element type, a shape, and dense row-major elements in host memory. */
#ifndef TROUPE_TENSOR_H
#define TROUPE_TENSOR_H

#include "base.h"

typedef struct trp_runtime trp_runtime;
typedef struct trp_tensor trp_tensor;

/* "float32", "int64" and so on; NULL and 0 for a number that is no trp_dtype. The text is static.
 * Threads: any. */
TRP_API const char *trp_dtype_name(trp_dtype dtype);
TRP_API size_t trp_dtype_size(trp_dtype dtype);

/* Makes a tensor over the caller's elements, without a copy. They must be aligned as C aligns them.
 * What strings and a sequence's items point to stays yours too.
 *
 * Threads:   any.
 * Ownership: `data` stays yours and must outlive the tensor; `dims` is copied. */
TRP_API TRP_MUST_USE trp_status trp_tensor_wrap(trp_runtime *runtime, trp_dtype dtype, size_t rank,
                                                const int64_t *dims, void *data, trp_tensor **out,
                                                trp_error *error);

/* As trp_tensor_wrap, but the tensor owns its elements, which start as zeros. */
TRP_API TRP_MUST_USE trp_status trp_tensor_create(trp_runtime *runtime, trp_dtype dtype,
                                                  size_t rank, const int64_t *dims,
                                                  trp_tensor **out, trp_error *error);

/* Accepts NULL. A model's output owns its items, and the text of its strings, each of which a zero
 * byte follows. Threads: any. */
TRP_API void trp_tensor_release(trp_tensor *tensor);

/* Threads: any. Pointers are valid until the tensor is released. */
TRP_API trp_dtype trp_tensor_dtype(const trp_tensor *tensor);
TRP_API size_t trp_tensor_rank(const trp_tensor *tensor);
TRP_API const int64_t *trp_tensor_dims(const trp_tensor *tensor);
TRP_API size_t trp_tensor_count(const trp_tensor *tensor);
TRP_API void *trp_tensor_data(const trp_tensor *tensor);

#endif
