/* Devices and operators from the application's own code, with no shared object. docs/plugins.md
 * has examples. */
#ifndef TROUPE_EXTEND_H
#define TROUPE_EXTEND_H

#include "plugin.h"
#include "runtime.h"

/* Opens a device from a plugin's table. Its name then comes before any plugin file's.
 *
 * Threads:   any.
 * Ownership: the table is copied. Its functions must outlive the runtime and its models.
 * Errors:    TRP_ERR_ARGUMENT (the name is in use), TRP_ERR_DEVICE (as for a plugin file). */
TRP_API TRP_MUST_USE trp_status trp_runtime_add_plugin(trp_runtime *runtime,
                                                       const trp_plugin *plugin, trp_error *error);

/* Computes an operator's outputs. The operands are its inputs, then its outputs: all dense, in host
 * memory, and with every size known. */
typedef trp_status trp_run_operator_fn(void *context, const trp_operator *op,
                                       const trp_operand *operands, const trp_buffer *buffers,
                                       trp_error *error);

/* Zero the structure and set `size`. The functions are called from any thread, and concurrently. */
typedef struct trp_custom_operator {
    size_t size;               /* sizeof(trp_custom_operator) */
    const char *domain, *type; /* The standard domain is "". */
    void *context;             /* The first argument of each function. */
    /* At load: describes the outputs, or returns false to decline these inputs. */
    bool (*describe_outputs)(void *context, const trp_operator *op, const trp_operand *inputs,
                             trp_custom_output *outputs);
    trp_size_outputs_fn *size_outputs; /* Needed only if a size was described as TRP_UNKNOWN. */
    trp_run_operator_fn *run;
} trp_custom_operator;

/* Adds an operator to the device of this name, which the first such call creates. Models that are
 * loaded afterwards use it if trp_model_options.device lists that device.
 *
 * Threads:   any.
 * Ownership: `device` and the structure are copied. What the structure points to must outlive the
 *            runtime and its models.
 * Errors:    TRP_ERR_ARGUMENT (a field is missing, the device has that operator already, or its
 *            name is a plugin's). */
TRP_API TRP_MUST_USE trp_status trp_runtime_add_operator(trp_runtime *runtime, const char *device,
                                                         const trp_custom_operator *op,
                                                         trp_error *error);

#endif
