/* Loading and running models. */
#ifndef TROUPE_MODEL_H
#define TROUPE_MODEL_H

#include "tensor.h"

typedef struct trp_model trp_model;
typedef struct trp_state trp_state;

/* Adds a folder to search for plugins, after the install folder. `dir` is copied.
 * Threads: any. */
TRP_API TRP_MUST_USE trp_status trp_runtime_add_plugin_dir(trp_runtime *runtime, const char *dir,
                                                           trp_error *error);

/* Bounds the memory that states and runs in flight hold. A run that would pass it waits for others
 * to end; one that cannot fit alone fails with TRP_ERR_NOMEM. Weights and inputs do not count, nor
 * do outputs once they are returned. 0, the default, is no limit. Threads: any. */
TRP_API TRP_MUST_USE trp_status trp_runtime_set_memory_limit(trp_runtime *runtime, size_t bytes,
                                                             trp_error *error);

/* Zero the structure and set `size`; zeros are the defaults, and so is a NULL pointer to it. */
typedef struct trp_model_options {
    size_t size; /* sizeof(trp_model_options) */
    /* NAME or NAME:OPTIONS. Others may go before it, each as "NAME," or "NAME[OPTIONS],". A launch
     * runs on the first that takes it, and else on the CPU. Default "cpu". */
    const char *device;
    bool strict_device; /* Refuse the model, rather than fall back to the CPU. */
    bool no_fuse;       /* One launch for each primitive. */
    /* Where a model loaded from memory keeps its external data. Default: it may have none. */
    const char *data_dir;
    /* TRP_F16 or TRP_BF16 keeps the large float32 weights of matmuls, convs and gathers in 16 bits.
     * Arithmetic, inputs and outputs are as the model declares. Default: no change. */
    trp_dtype precision;
    /* What traces call the model. Default: its file's name, or "model". 55 bytes are kept. */
    const char *name;
    /* The model gets these outputs alone, in this order, and what only the others need is neither
     * compiled nor computed. Its inputs stay. Default: every output. */
    const char *const *outputs;
    size_t output_count;
    /* Matmuls and convs may round their factors to 16 bits, which is about as accurate as float16,
     * with the range of float32. This is the precision "fast". */
    bool fast_products;
    /* The output named "logits", or else the first, keeps only its last position, and so is
     * [batch, 1, features]. What only the other positions need is not computed. */
    bool last_position;
} trp_model_options;

/* Sets the precision by the name that `troupe --precision` takes, such as "fp16". Threads: any. */
TRP_API TRP_MUST_USE trp_status trp_set_precision(trp_model_options *options, const char *name,
                                                  trp_error *error);

/* Loads an ONNX model or a JSON graph, and compiles it for every input size. The file, or the
 * memory, is not touched after the call returns.
 *
 * Threads:   any.
 * Ownership: the options are not kept. */
TRP_API TRP_MUST_USE trp_status trp_model_load(trp_runtime *runtime, const char *path,
                                               const trp_model_options *options, trp_model **out,
                                               trp_error *error);
TRP_API TRP_MUST_USE trp_status trp_model_load_memory(trp_runtime *runtime, const void *bytes,
                                                      size_t size, const trp_model_options *options,
                                                      trp_model **out, trp_error *error);

/* Accepts NULL. It does not wait: runs in flight go on, and outputs stay valid. Threads: any. */
TRP_API void trp_model_release(trp_model *model);

/* A classifier's classes. An output that the model declares as a map from class to score for each
 * row (ZipMap) is a tensor [rows, classes], whose columns they name. */
typedef struct trp_class_labels {
    size_t count;             /* 0 for any other port. */
    const char *const *texts; /* Numbers are in decimal. */
    const int64_t *numbers;   /* NULL if the labels are strings. */
} trp_class_labels;

/* A sequence or a map is passed as a vector of TRP_SEQUENCE. */
typedef enum trp_port_kind {
    TRP_PORT_TENSOR,
    TRP_PORT_SEQUENCE, /* The port's type and shape are those of each item. */
    TRP_PORT_MAP, /* Two items: a vector of keys, and one of values, which the port describes. */
} trp_port_kind;

/* An input or output, as the model declares it. Valid until the model is released. */
typedef struct trp_port {
    const char *name;
    trp_dtype dtype;              /* TRP_NO_DTYPE if undeclared. */
    int32_t rank;                 /* -1 if undeclared. */
    const int64_t *dims;          /* -1 where the size is free. */
    const char *const *dim_names; /* NULL where a size has no name. */
    bool has_default;             /* An input that may be left out. */
    trp_class_labels labels;
    trp_port_kind kind;
    trp_dtype key_dtype; /* Of a map. */
    bool is_optional;    /* When it is empty, its tensor is NULL. */
} trp_port;

/* Threads: any. An index out of range gives NULL. */
TRP_API size_t trp_model_input_count(const trp_model *model);
TRP_API size_t trp_model_output_count(const trp_model *model);
TRP_API const trp_port *trp_model_input(const trp_model *model, size_t index);
TRP_API const trp_port *trp_model_output(const trp_model *model, size_t index);

typedef struct trp_property {
    const char *key, *value;
} trp_property;

/* A file of external data: where it was found, and what fstat said of the one that was read. */
typedef struct trp_data_file {
    const char *path;
    uint64_t device, inode, size;
    int64_t modified_ns;
} trp_data_file;

/* What an ONNX file says of itself. A text that it lacks is "". Texts are not checked to be UTF-8,
 * and end at their first zero byte. */
typedef struct trp_metadata {
    const char *producer, *producer_version, *domain, *description;
    const char *graph_name, *graph_description;
    int64_t version;
    const trp_property *properties; /* ONNX's metadata_props, in the file's order. */
    size_t property_count;
    const trp_data_file *data_files;
    size_t data_file_count;
} trp_metadata;

/* Threads: any. Both are valid until the model is released. */
TRP_API const trp_metadata *trp_model_metadata(const trp_model *model);
TRP_API const char *trp_model_name(const trp_model *model);

typedef struct trp_placement {
    size_t size;        /* Set to sizeof(trp_placement) before the call. */
    const char *device; /* The one asked for, without its options. */
    /* In the plan used last; both are 0 until a model that compiles at its first run has run. */
    size_t launches;
    size_t fallback_launches; /* Those that the device declined, which run on the CPU. */
} trp_placement;

/* Where the model runs. Threads: any. */
TRP_API void trp_model_read_placement(trp_model *model, trp_placement *placement);

typedef struct trp_input {
    const char *name; /* NULL: the model's input at this position. */
    const trp_tensor *tensor;
} trp_input;

/* Runs the model and waits. The calling thread does the work, in a worker's place, and calls
 * no handler or callback meanwhile.
 *
 * Threads:   any, and any number at once on one model.
 * Ownership: inputs are only read. `outputs` receives the model's first `output_count` outputs,
 *            which you release. After a failure they are all NULL. */
TRP_API TRP_MUST_USE trp_status trp_model_run(trp_model *model, const trp_input *inputs,
                                              size_t input_count, trp_tensor **outputs,
                                              size_t output_count, trp_error *error);

/* Zero the structure and set `size`; zeros are the defaults. */
typedef struct trp_run_options {
    size_t size;         /* sizeof(trp_run_options) */
    uint64_t timeout_ns; /* After this long the run fails with TRP_ERR_TIMEOUT. */
    uint64_t tag; /* Yours: it names the run in a trace, and comes back with a started run. */
    /* An urgent run goes ahead of others in queues, and they pause for it. */
    bool urgent;
    /* NULL, or for each output a tensor of yours to write it to, or NULL. It must have the output's
     * type and shape, and may be one of the inputs. That output is then returned as NULL. After a
     * failure, those that overlap an input are untouched, and the others may hold anything.
     * Strings, sequences and optionals cannot have one. */
    trp_tensor *const *buffers;
    /* Asked often, from any of the run's threads at once, so keep it short. Once it says true it
     * must go on doing so, and the run fails with TRP_ERR_CANCELLED. A batch does not ask. */
    bool (*should_stop)(void *context);
    void *stop_context;
    /* Supplies those of its inputs that you do not give, and keeps its outputs, which are returned
     * as NULL. After a failure it is as it was. See state.h. */
    trp_state *state;
} trp_run_options;

/* As trp_model_run. */
TRP_API TRP_MUST_USE trp_status trp_model_run_with(trp_model *model, const trp_run_options *options,
                                                   const trp_input *inputs, size_t input_count,
                                                   trp_tensor **outputs, size_t output_count,
                                                   trp_error *error);

#endif
