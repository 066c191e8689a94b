/* Statuses, errors, element types and the allocator hook: what every other header builds on. */
#ifndef TROUPE_BASE_H
#define TROUPE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TRP_API extern "C" __attribute__((visibility("default")))
#else
#define TRP_API __attribute__((visibility("default")))
#endif
#define TRP_MUST_USE __attribute__((warn_unused_result))

typedef enum trp_status {
    TRP_OK,
    TRP_ERR_ARGUMENT,    /* The call itself is wrong. */
    TRP_ERR_NOMEM,       /* The allocator, the system or the memory limit refused. */
    TRP_ERR_IO,          /* A file could not be read or written. */
    TRP_ERR_FORMAT,      /* A file or graph is malformed. */
    TRP_ERR_UNSUPPORTED, /* It is valid, but troupe or the device cannot do it. */
    TRP_ERR_TYPE,        /* Element types do not fit. */
    TRP_ERR_SHAPE,       /* Shapes do not fit. */
    TRP_ERR_RANGE,       /* An index in the data is out of range. */
    TRP_ERR_LIMIT,       /* Past one of the stated limits. */
    TRP_ERR_DEVICE,      /* A plugin is missing or failed. */
    TRP_ERR_FULL,        /* No room now; retry later. */
    TRP_ERR_GONE,        /* The actor or runtime has stopped. */
    TRP_ERR_TIMEOUT,
    TRP_ERR_CANCELLED,
    TRP_ERR_FORKED, /* The runtime belongs to the parent process. */
} trp_status;

/* The caller's place for a failure's one-line message. Every `trp_error *` may be NULL. It is
 * written only on failure, holds no control characters and needs no freeing. */
typedef struct trp_error {
    trp_status status;
    char message[1020];
} trp_error;

/* Numbered as in ONNX's TensorProto.DataType. A bool is one byte, 0 or 1. */
typedef enum trp_dtype {
    TRP_NO_DTYPE = 0,
    TRP_F32 = 1,
    TRP_U8 = 2,
    TRP_I8 = 3,
    TRP_U16 = 4,
    TRP_I16 = 5,
    TRP_I32 = 6,
    TRP_I64 = 7,
    TRP_STRING = 8, /* An element is a trp_string. */
    TRP_BOOL = 9,
    TRP_F16 = 10,
    TRP_F64 = 11,
    TRP_U32 = 12,
    TRP_U64 = 13,
    TRP_BF16 = 16,
    /* The narrow types. An element takes a whole byte, whose spare high bits are ignored. */
    TRP_F8E4M3FN = 17,
    TRP_F8E4M3FNUZ = 18,
    TRP_F8E5M2 = 19,
    TRP_F8E5M2FNUZ = 20,
    TRP_U4 = 21,
    TRP_I4 = 22,
    TRP_F4E2M1 = 23,
    TRP_F8E8M0 = 24,
    TRP_U2 = 25,
    TRP_I2 = 26,
    TRP_F6E2M3 = 27,
    TRP_F6E3M2 = 28,
    /* Not ONNX's number. A vector whose elements are `trp_tensor *`: see trp_port_kind. */
    TRP_SEQUENCE = 31,
} trp_dtype;

/* UTF-8, which may hold zero bytes. `data` may be NULL if `size` is 0. */
typedef struct trp_string {
    const char *data;
    size_t size;
} trp_string;

#define TRP_MAX_RANK 16

/* Where a runtime gets its memory; docs/limits.md lists what other libraries take for themselves.
 * Both functions are called from any thread, until trp_runtime_destroy returns. */
typedef struct trp_allocator {
    /* `alignment` is a power of two and `size` is not 0. Returns NULL on failure. */
    void *(*allocate)(void *context, size_t size, size_t alignment);
    void (*release)(void *context, void *memory);
    void *context;
} trp_allocator;

/* These return static text and may be called from any thread. */
TRP_API const char *trp_version(void);
TRP_API const char *trp_status_name(trp_status status);

#endif
