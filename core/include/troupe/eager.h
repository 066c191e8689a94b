/* Eager operators: calls on arrays, whose work a stream actor does in order.
 *
 *     trp_scope scope = trp_scope_begin(s);
 *     trp_array *x = trp_array_wrap(s, TRP_F32, 2, dims, NULL, data);
 *     trp_array *norm = trp_array_sqrt(s, trp_array_sum(s, trp_array_mul(s, x, x), 1));
 *     status = trp_array_read(s, trp_array_div(s, x, norm), &tensor, &error);
 *     trp_scope_end(s, scope);
 *
 * Errors:    a call that gives an array never gives NULL. If it fails, at once or later on the
 *            stream, the array holds the error, and so does every array computed from it. Check
 *            once, where you read.
 * Ownership: each array belongs to the stream's current scope, unless you keep it.
 * Threads:   one at a time for each stream. Arrays may be used on any stream of their runtime;
 *            work on shared elements happens in the order of the calls. So a call that writes them
 *            must not overlap another thread's call that uses them. */
#ifndef TROUPE_EAGER_H
#define TROUPE_EAGER_H

#include "tensor.h"

typedef struct trp_stream trp_stream;
typedef struct trp_array trp_array;

/* ---- Streams and scopes ---- */

/* `device` may be NULL, for the CPU. */
TRP_API TRP_MUST_USE trp_status trp_stream_create(trp_runtime *runtime, const char *device,
                                                  trp_stream **out, trp_error *error);
/* Ends every scope, and waits for the work that is left. Accepts NULL. */
TRP_API void trp_stream_destroy(trp_stream *stream);

/* Waits until every call so far has taken effect. Returns the first failure of a launch on this
 * stream since the last wait. */
TRP_API TRP_MUST_USE trp_status trp_stream_wait(trp_stream *stream, trp_error *error);

typedef uint64_t trp_scope;

/* Scopes nest. Ending one releases the arrays made since it began, and restores the precision. */
TRP_API trp_scope trp_scope_begin(trp_stream *stream);
TRP_API void trp_scope_end(trp_stream *stream, trp_scope scope);

/* Until the current scope ends, floating inputs are cast to `precision`: TRP_F16, TRP_BF16 or
 * TRP_F32; or not at all, with TRP_NO_DTYPE. Softmax, exp, log, sums and norms get float32 instead.
 * Views, casts and writes are left alone. */
TRP_API TRP_MUST_USE trp_status trp_scope_set_precision(trp_stream *stream, trp_dtype precision);

/* Makes an array outlive its scope, until you release it. Returns the array. Threads: any. */
TRP_API trp_array *trp_array_keep(trp_array *array);
TRP_API void trp_array_release(trp_array *array);

/* ---- In and out, with no copy ---- */

/* An array over your elements. `strides` are in elements; NULL means dense and row-major. Leave the
 * memory as it is until trp_stream_wait returns, or all that was computed from it has been read and
 * released. It must outlive the array and its views. */
TRP_API trp_array *trp_array_wrap(trp_stream *stream, trp_dtype dtype, size_t rank,
                                  const int64_t *dims, const int64_t *strides, void *data);
/* Takes a tensor, such as a model's output, and releases it in time; even if the call fails. */
TRP_API trp_array *trp_array_from_tensor(trp_stream *stream, trp_tensor *tensor);

/* Waits for the elements, and gives a tensor that you release. It shares them if they are dense. */
TRP_API TRP_MUST_USE trp_status trp_array_read(trp_stream *stream, trp_array *array,
                                               trp_tensor **out, trp_error *error);

struct DLManagedTensor;
/* Takes a DLPack tensor in host memory, even if the call fails. An actor calls its deleter in time,
 * so that may take a lock which you hold during eager calls. */
TRP_API trp_array *trp_array_from_dlpack(trp_stream *stream, struct DLManagedTensor *tensor);
/* Waits for the elements and shares them, with their strides, until you call the deleter. If a
 * stride is negative, it shares a dense copy. */
TRP_API TRP_MUST_USE trp_status trp_array_to_dlpack(trp_stream *stream, trp_array *array,
                                                    struct DLManagedTensor **out, trp_error *error);

/* Scalars take the type of the arrays that they meet, if they are of no higher kind. */
TRP_API trp_array *trp_array_bool(trp_stream *stream, bool value);
TRP_API trp_array *trp_array_int(trp_stream *stream, int64_t value);
TRP_API trp_array *trp_array_float(trp_stream *stream, double value);
/* A constant int64 list of at most TRP_MAX_RANK values: for shapes, axes and the like. */
TRP_API trp_array *trp_array_ints(trp_stream *stream, size_t count, const int64_t *values);

/* These do not wait. An array whose call failed has TRP_NO_DTYPE and rank 0. The dims last as long
 * as the array. Threads: any. */
TRP_API trp_dtype trp_array_dtype(const trp_array *array);
TRP_API size_t trp_array_rank(const trp_array *array);
TRP_API const int64_t *trp_array_dims(const trp_array *array);
/* The array's error so far, if it has one. */
TRP_API trp_status trp_array_status(const trp_array *array, trp_error *error);

/* ---- Any operator ---- */

/* `op` is an operator of ONNX's newest set, then its attributes: "Softmax axis=1", "Transpose
 * perm=1,0", "Cast to=float16". An input may be NULL where it is optional. Reshape, Flatten,
 * Squeeze, Unsqueeze, Transpose, Slice, Split, Expand and Identity give views where they can. */
TRP_API trp_array *trp_array_op(trp_stream *stream, const char *op, size_t input_count,
                                trp_array *const *inputs);
TRP_API void trp_array_op_multi(trp_stream *stream, const char *op, size_t input_count,
                                trp_array *const *inputs, size_t output_count, trp_array **outputs);

#ifndef __cplusplus
#define TRP_ARRAY_OP(stream, op, ...)                                                    \
    trp_array_op(stream, op, sizeof((trp_array *[]){__VA_ARGS__}) / sizeof(trp_array *), \
                 (trp_array *[]){__VA_ARGS__})
#endif

/* target[...] = value, and target = op(target, operand). `target` may be a view, and may overlap
 * the other array. It is never cast: a result of a wider type is an error, and writes nothing. */
TRP_API TRP_MUST_USE trp_status trp_array_assign(trp_stream *stream, trp_array *target,
                                                 trp_array *value, trp_error *error);
TRP_API TRP_MUST_USE trp_status trp_array_update(trp_stream *stream, const char *op,
                                                 trp_array *target, trp_array *operand,
                                                 trp_error *error);

/* ---- The common ones ---- */

TRP_API trp_array *trp_array_add(trp_stream *stream, trp_array *a, trp_array *b);
TRP_API trp_array *trp_array_sub(trp_stream *stream, trp_array *a, trp_array *b);
TRP_API trp_array *trp_array_mul(trp_stream *stream, trp_array *a, trp_array *b);
TRP_API trp_array *trp_array_div(trp_stream *stream, trp_array *a, trp_array *b);
TRP_API trp_array *trp_array_max(trp_stream *stream, trp_array *a, trp_array *b);
TRP_API trp_array *trp_array_min(trp_stream *stream, trp_array *a, trp_array *b);
TRP_API trp_array *trp_array_matmul(trp_stream *stream, trp_array *a, trp_array *b);
TRP_API trp_array *trp_array_sqrt(trp_stream *stream, trp_array *x);
TRP_API trp_array *trp_array_cast(trp_stream *stream, trp_array *x, trp_dtype dtype);
/* The axis stays, with size 1. A negative one counts from the end, here and below. */
TRP_API trp_array *trp_array_sum(trp_stream *stream, trp_array *x, int64_t axis);
TRP_API trp_array *trp_array_mean(trp_stream *stream, trp_array *x, int64_t axis);
/* One size may be -1. */
TRP_API trp_array *trp_array_reshape(trp_stream *stream, trp_array *x, size_t rank,
                                     const int64_t *dims);
TRP_API trp_array *trp_array_slice(trp_stream *stream, trp_array *x, int64_t axis, int64_t start,
                                   int64_t end, int64_t step);
/* The k largest along the last axis. `out_positions` may be NULL. */
TRP_API trp_array *trp_array_top_k(trp_stream *stream, trp_array *x, int64_t k,
                                   trp_array **out_positions);

#endif
