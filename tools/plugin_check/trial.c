#include "trial.h"

#include "reference.h"
#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

typedef struct trial {
    const trp_device *device;
    trp_region *region;
    trp_error error;
    void *batch;
} trial;

static void require(trial *test, trp_status status, const char *entry)
{
    if (status != TRP_OK)
        trp_raise(test->region, TRP_ERR_DEVICE, "%s failed: %s", entry, test->error.message);
}

static guarded new_guarded(trp_region *region, size_t size)
{
    size += GUARD_SIZE + GUARD_SIZE;
    return (guarded){memset(trp_region_alloc_bulk(region, size), GUARD_BYTE, size), size,
                     GUARD_SIZE};
}

static void check_guards(trp_region *region, guarded memory, const char *what)
{
    for (size_t i = 0; i < GUARD_SIZE; i++)
        if (memory.bytes[i] != (char)GUARD_BYTE ||
            memory.bytes[memory.size - 1 - i] != (char)GUARD_BYTE)
            trp_raise(region, TRP_ERR_DEVICE, "it wrote outside its %s", what);
}

/* What the device holds, for the region to give back. */
typedef struct held {
    const trp_device *device;
    void *object, *binding;
} held;

static void release_kernel(void *context)
{
    const held *kernel = context;
    if (kernel->binding && kernel->device->table.unbind)
        kernel->device->table.unbind(kernel->object, kernel->binding);
    kernel->device->table.release(kernel->device->state, kernel->object);
}

static void free_on_device(void *context)
{
    const held *memory = context;
    memory->device->table.memory.free(memory->device->state, memory->object);
}

/* Holds `bytes` unless that is NULL, until the trial ends. */
static void *allocate_on_device(trial *test, size_t size, const void *bytes)
{
    const trp_device *device = test->device;
    held *memory = TRP_COPY(test->region, &(held){device}, 1);
    require(
        test,
        device->table.memory.allocate(device->state, size, bytes, &memory->object, &test->error),
        "allocate");
    trp_region_defer(test->region, free_on_device, memory);
    return memory->object;
}

/* In place of the model's store of weights. */
typedef struct constant_source {
    trial *test;
    const char *first;
} constant_source;

typedef struct packing {
    const constant_source *source;
    size_t size;
    trp_try_pack_fn *fill;
    void *context, *packed;
} packing;

static void pack(void *context)
{
    packing *job = context;
    trial *test = job->source->test;
    job->packed = trp_region_alloc_bulk(test->region, job->size);
    trp_error error = {.message = "no reason given"};
    trp_status status = job->fill(job->context, job->source->first, job->packed, &error);
    if (status != TRP_OK)
        trp_raise(test->region, status, "%s", error.message);
    if (trp_has_own_memory(test->device))
        job->packed = allocate_on_device(test, TRP_MAX(job->size, 1), job->packed);
}

static trp_status try_pack_sample(const trp_operand *constant, uint64_t form, size_t size,
                                  trp_try_pack_fn *fill, void *context, const void **out_packed,
                                  trp_error *error)
{
    (void)form;
    packing job = {(const void *)constant->weight, size, fill, context};
    if (!job.source)
        return trp_fail(error, TRP_ERR_ARGUMENT, "only a constant operand can be packed");
    trp_status status = trp_region_try(job.source->test->region, pack, &job, error);
    *out_packed = job.packed;
    return status;
}

static trp_status pack_sample(const trp_operand *constant, uint64_t form, size_t size,
                              trp_pack_fn *fill, void *context, const void **out_packed,
                              trp_error *error)
{
    return try_pack_sample(constant, form, size, trp_fill_without_failing,
                           &(trp_plain_fill){fill, context}, out_packed, error);
}

trp_host trial_host(const trp_allocator *heap)
{
    return (trp_host){sizeof(trp_host), heap, pack_sample, try_pack_sample};
}

typedef struct bound_kernel {
    void *kernel;
    guarded binding;
    size_t workspace;
    uint64_t unused_operands;
} bound_kernel;

static bound_kernel prepare_and_bind(trial *test, const trp_launch *offered,
                                     const trp_launch *sized)
{
    const trp_device *device = test->device;
    held *kernel = TRP_NEW(test->region, held);
    trp_prepared prepared = {0};
    require(test, device->table.prepare(device->state, &offered, 1, &prepared, &test->error),
            "prepare");
    *kernel = (held){device, prepared.kernel};
    trp_region_defer(test->region, release_kernel, kernel);
    if (prepared.launch_count != 1)
        trp_raise(test->region, TRP_ERR_DEVICE, "prepare took %d of 1 launches",
                  prepared.launch_count);

    bound_kernel bound = {prepared.kernel, new_guarded(test->region, prepared.binding_size),
                          .unused_operands = prepared.unused_operands};
    require(test,
            device->table.bind(bound.kernel, &sized, bound.binding.bytes + GUARD_SIZE,
                               &bound.workspace, &test->error),
            "bind");
    kernel->binding = bound.binding.bytes + GUARD_SIZE;
    check_guards(test->region, bound.binding, "binding");
    return bound;
}

static trp_status launch(trial *test, const bound_kernel *bound, const trp_buffer *buffers,
                         trp_buffer workspace)
{
    return trp_device_launch_alone(test->device,
                                   &(trp_call){bound->kernel, bound->binding.bytes + GUARD_SIZE,
                                               buffers, workspace, &test->error, test->batch});
}

/* ---- For a device with memory of its own ---- */

typedef struct mirrored {
    guarded host;
    void *address;
    bound_kernel upload, download;
    bool needs_upload;
} mirrored;

static bound_kernel prepare_transfer(trial *test, trp_primitive primitive, size_t size)
{
    const int64_t count = (int64_t)size, one = 1;
    const trp_operand operands[] = {{TRP_U8, 1, &count, &one},
                                    {TRP_U8, 1, &count, &one, TRP_OPERAND_WRITTEN, 1}};
    const trp_launch transfer = {primitive, "transfer", operands, 2};
    return prepare_and_bind(test, &transfer, &transfer);
}

/* Contents arrive either with the allocation or by an upload, so that both are tried. */
static mirrored mirror(trial *test, guarded host, bool by_upload)
{
    if (!trp_has_own_memory(test->device))
        return (mirrored){host, host.bytes};
    void *address = allocate_on_device(test, host.size, by_upload ? NULL : host.bytes);
    bound_kernel upload = prepare_transfer(test, TRP_PRIM_UPLOAD, host.size);
    return (mirrored){host, address, upload, prepare_transfer(test, TRP_PRIM_DOWNLOAD, host.size),
                      by_upload};
}

static trp_status launch_in_batch(trial *test, const bound_kernel *bound, const trp_buffer *buffers,
                                  trp_buffer workspace, const mirrored *mirrors, int count)
{
    const trp_memory_funcs *memory = &test->device->table.memory;
    require(test, memory->begin_batch(test->device->state, &test->batch, &test->error),
            "begin_batch");
    trp_status status = TRP_OK;
    for (const mirrored *each = mirrors; status == TRP_OK && each < mirrors + count; each++)
        if (each->needs_upload)
            status = launch(test, &each->upload,
                            (trp_buffer[]){{each->host.bytes}, {each->address}}, (trp_buffer){0});
    if (status == TRP_OK)
        status = launch(test, bound, buffers, workspace);
    for (const mirrored *each = mirrors; status == TRP_OK && each < mirrors + count; each++)
        status = launch(test, &each->download, (trp_buffer[]){{each->address}, {each->host.bytes}},
                        (trp_buffer){0});
    trp_status ending = memory->finish_batch(test->batch, NULL, NULL, &test->error);
    return ending != TRP_OK ? ending : status;
}

/* ---- Judging ---- */

static bool agree(const sample *made, trp_dtype dtype, scalar got, scalar wanted)
{
    if (!trp_dtype_is_float(dtype))
        return got.integer == wanted.integer;
    if (!isfinite(wanted.real) || !isfinite(got.real))
        return got.real == wanted.real || (isnan(got.real) && isnan(wanted.real));
    /* One step of a 16-bit float; for the others, what a long sum or a power may lose. */
    double relative = dtype == TRP_BF16  ? 0x1p-7
                      : dtype == TRP_F16 ? 0x1p-10
                      : dtype == TRP_F32 ? 2e-5
                                         : 1e-11;
    double absolute = made->absolute_tolerance * (dtype == TRP_F64 ? 1e-6 : 1);
    return fabs(got.real - wanted.real) <= relative * fabs(wanted.real) + absolute;
}

static const char *text_of(trp_region *region, trp_dtype dtype, scalar value)
{
    return trp_dtype_is_float(dtype) ? trp_region_printf(region, "%.9g", value.real)
                                     : trp_region_printf(region, "%lld", (long long)value.integer);
}

/* Leaves the reference's bytes in place of each element that agrees. */
static void compare_result(const sample *made, int index, char *got)
{
    const trp_operand *operand = &made->operands[index];
    int rank =
        operand->rank - (operand->flags & TRP_OPERAND_PER_ROW ? made->launch.area.row_rank : 0);
    EACH_POINT (at, rank, operand->dims) {
        int64_t offset = offset_at(made, index, at);
        scalar theirs = read_scalar(operand->dtype, got + offset), ours = load(made, index, at);
        bool is_bad_bool = operand->dtype == TRP_BOOL && (unsigned char)got[offset] > 1;
        if (is_bad_bool || !agree(made, operand->dtype, theirs, ours))
            trp_raise(made->region, TRP_ERR_DEVICE, "operand %d at %s is %s; expected %s", index,
                      trp_format_dims((size_t)rank, at).text,
                      is_bad_bool ? "neither 0 nor 1"
                                  : text_of(made->region, operand->dtype, theirs),
                      text_of(made->region, operand->dtype, ours));
        memcpy(got + offset, made->memory[operand->tensor].bytes + offset,
               trp_dtype_size(operand->dtype));
    }
}

static void compare(const sample *made, const mirrored *mirrors)
{
    for (int i = 0; i < made->launch.operand_count; i++)
        if (made->operands[i].flags & TRP_OPERAND_WRITTEN)
            compare_result(made, i, mirrors[made->operands[i].tensor].host.bytes);
    for (int i = 0; i < made->launch.operand_count; i++)
        for (size_t at = 0; at < made->memory[i].size; at++)
            if (mirrors[i].host.bytes[at] != made->memory[i].bytes[at])
                trp_raise(made->region, TRP_ERR_DEVICE,
                          "it wrote where it must not, %lld bytes from the start of operand %d",
                          (long long)at - made->memory[i].first, i);
}

/* ---- A trial ---- */

static const int64_t *hide_dims(trp_region *region, const int64_t *dims, uint32_t open_axes)
{
    int64_t *shown = TRP_COPY(region, dims, TRP_MAX_RANK);
    for (int axis = 0; axis < TRP_MAX_RANK; axis++)
        if (open_axes >> axis & 1)
            shown[axis] = TRP_UNKNOWN;
    return shown;
}

/* The launch as prepare sees it. */
static trp_launch hide_sizes(const sample *made)
{
    trp_launch offered = made->launch;
    trp_operand *operands = TRP_COPY(made->region, made->operands, TRP_MAX_OPERANDS);
    for (int i = 0; i < offered.operand_count; i++) {
        uint32_t long_strides = 0;
        for (int axis = 0; made->open_axes[i] && axis < operands[i].rank; axis++)
            long_strides |=
                (uint32_t)(operands[i].strides[axis] != 0 && operands[i].strides[axis] != 1)
                << axis;
        operands[i].dims = hide_dims(made->region, operands[i].dims, made->open_axes[i]);
        operands[i].strides = hide_dims(made->region, operands[i].strides, long_strides);
    }
    offered.operands = operands;
    if (offered.area.dims)
        offered.area.dims = hide_dims(made->region, offered.area.dims, made->open_axes[0]);
    for (int axis = 0; axis < offered.window.rank; axis++)
        if (made->open_axes[0] >> (2 + axis) & 1)
            offered.window.pads[axis] = TRP_UNKNOWN;
    return offered;
}

static void note_constants(trial *test, sample *made)
{
    for (int i = 0; i < made->launch.operand_count; i++) {
        constant_source source = {test, made->memory[i].bytes + made->memory[i].first};
        if (made->operands[i].flags & TRP_OPERAND_CONSTANT)
            made->operands[i].weight = TRP_COPY(made->region, &source, 1);
    }
}

bool try_sample(const trp_device *device, sample *made)
{
    trp_region *region = made->region;
    trial test = {device, region, {.message = "no reason given"}};
    note_constants(&test, made);
    trp_launch offered = hide_sizes(made);
    if (!device->table.extra.is_kernel_registered(device->state, &offered))
        return false;

    bound_kernel bound = prepare_and_bind(&test, &offered, &made->launch);

    int count = made->launch.operand_count;
    mirrored mirrors[TRP_MAX_OPERANDS + 1];
    trp_buffer buffers[TRP_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        guarded own = made->memory[i];
        own.bytes = memcpy(trp_region_alloc_bulk(region, own.size), own.bytes, own.size);
        mirrors[i] = mirror(&test, own, !(made->operands[i].flags & TRP_OPERAND_CONSTANT));
        const mirrored *used = &mirrors[made->operands[i].tensor];
        buffers[i] =
            (trp_buffer){bound.unused_operands >> i & 1 ? NULL : used->address, used->host.first};
    }
    mirrors[count] = mirror(&test, new_guarded(region, bound.workspace), false);
    trp_buffer workspace = {(char *)mirrors[count].address + GUARD_SIZE};
    trp_status status = trp_has_own_memory(device)
                            ? launch_in_batch(&test, &bound, buffers, workspace, mirrors, count + 1)
                            : launch(&test, &bound, buffers, workspace);
    if (run_reference(made) == TRP_ERR_RANGE) {
        if (status != TRP_ERR_RANGE)
            trp_raise(region, TRP_ERR_DEVICE, "an index out of range gave %s",
                      trp_status_name(status));
        return true;
    }
    require(&test, status, "launch");
    check_guards(region, mirrors[count].host, "workspace");
    compare(made, mirrors);
    return true;
}
