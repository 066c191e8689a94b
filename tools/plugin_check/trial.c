#include "trial.h"

#include "backend/device.h"
#include "graph/weights.h"
#include "reference.h"
#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

void require(trial *test, trp_status status, const char *entry)
{
    if (status != TRP_OK)
        trp_raise(test->region, TRP_ERR_DEVICE, "%s failed: %s", entry, test->error.message);
}

guarded copy_guarded(trp_region *region, guarded memory)
{
    memory.bytes = memcpy(trp_region_alloc_bulk(region, memory.size), memory.bytes, memory.size);
    return memory;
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
    kernel->device->table.release(kernel->device->state, kernel->object);
}

static void drop_binding(void *context)
{
    const held *kernel = context;
    kernel->device->table.unbind(kernel->object, kernel->binding);
}

static void free_on_device(void *context)
{
    const held *memory = context;
    memory->device->table.memory.free(memory->device->state, memory->object);
}

/* It holds `bytes`, unless that is NULL. */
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

typedef struct bound_kernel {
    void *kernel;
    guarded binding;
    size_t workspace;
} bound_kernel;

static trp_prepared prepare(trial *test, const trp_launch *offered)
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
    if (device->table.extra.finish_preparing)
        require(test, device->table.extra.finish_preparing(device->state, &test->error),
                "finish_preparing");
    return prepared;
}

static bound_kernel bind(trial *test, const trp_prepared *prepared, const trp_launch *const *sized)
{
    const trp_device *device = test->device;
    bound_kernel bound = {prepared->kernel, new_guarded(test->region, prepared->binding_size)};
    held *kernel = TRP_COPY(test->region,
                            (&(held){device, bound.kernel, bound.binding.bytes + GUARD_SIZE}), 1);
    require(
        test,
        device->table.bind(bound.kernel, sized, kernel->binding, &bound.workspace, &test->error),
        "bind");
    if (device->table.unbind)
        trp_region_defer(test->region, drop_binding, kernel);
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
    trp_prepared prepared = prepare(test, &transfer);
    return bind(test, &prepared, (const trp_launch *[]){&transfer});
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

trp_status bind_and_launch(trial *test, const trp_prepared *prepared,
                           const trp_launch *const *sized, const guarded *memory, int count)
{
    bound_kernel bound = bind(test, prepared, sized);
    mirrored *mirrors = TRP_NEW_ARRAY(test->region, mirrored, (size_t)count + 1), *end = mirrors;
    trp_buffer *buffers = TRP_NEW_ARRAY(test->region, trp_buffer, (size_t)count);
    for (int i = 0; i < count; i++) {
        const mirrored *used = mirrors;
        while (used < end && used->host.bytes != memory[i].bytes)
            used++;
        if (used == end)
            *end++ = mirror(test, memory[i], i != 1);
        buffers[i] = (trp_buffer){prepared->unused_operands >> i & 1 ? NULL : used->address,
                                  memory[i].first};
    }
    *end = mirror(test, new_guarded(test->region, bound.workspace), false);
    trp_buffer workspace = {(char *)end->address + GUARD_SIZE};
    trp_status status =
        trp_has_own_memory(test->device)
            ? launch_in_batch(test, &bound, buffers, workspace, mirrors, (int)(end - mirrors) + 1)
            : launch(test, &bound, buffers, workspace);
    check_guards(test->region, end->host, "workspace");
    return status;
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

int stored_rank(const sample *made, int index)
{
    const trp_operand *view = &made->operands[index];
    return view->rank - (view->flags & TRP_OPERAND_PER_ROW ? made->launch.area.row_rank : 0);
}

void compare_result(const sample *made, int index, char *got)
{
    const trp_operand *operand = &made->operands[index];
    int rank = stored_rank(made, index);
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

void compare_untouched(trp_region *region, guarded wanted, const char *got, int index)
{
    if (memcmp(got, wanted.bytes, wanted.size) == 0)
        return;
    long long at = 0;
    while (got[at] == wanted.bytes[at])
        at++;
    trp_raise(region, TRP_ERR_DEVICE,
              "it wrote where it must not, %lld bytes from the start of operand %d",
              at - wanted.first, index);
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

static void release_store(void *store)
{
    trp_weights_release(store);
}

/* Gives each constant a weight, which the device can pack as it would a model's. */
static void note_constants(trial *test, trp_operand *operands, const guarded *memory, int count)
{
    trp_weights *store = TRP_NEW(test->region, trp_weights);
    *store = (trp_weights){{test->region->heap, .parent = test->region}, .packer = test->device};
    trp_region_defer(test->region, release_store, store);
    for (int i = 0; i < count; i++) {
        const int64_t lead = operands[i].offset * (int64_t)trp_dtype_size(operands[i].dtype);
        trp_weight weight = {store, .copy = memory[i].bytes + (memory[i].first - lead)};
        if (operands[i].flags & TRP_OPERAND_CONSTANT)
            operands[i].weight = TRP_COPY(test->region, &weight, 1);
    }
}

void run_on_device(const trp_device *device, const trp_launch *launch, trp_region *region,
                   const guarded *memory)
{
    trial test = {device, region};
    trp_launch own = *launch;
    trp_operand *operands = TRP_COPY(region, own.operands, (size_t)own.operand_count);
    for (int i = 0; i < own.operand_count; i++)
        operands[i].offset = 0; /* The memory holds only what the launch reaches. */
    note_constants(&test, operands, memory, own.operand_count);
    own.operands = operands;
    trp_prepared prepared = prepare(&test, &own);
    trp_raise_on_error(
        region,
        bind_and_launch(&test, &prepared, (const trp_launch *[]){&own}, memory, own.operand_count),
        &test.error);
}

bool try_sample(const trp_device *device, sample *made)
{
    trp_region *region = made->region;
    trial test = {device, region, {.message = "no reason given"}};
    int count = made->launch.operand_count;
    guarded given[TRP_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        if (made->operands[i].encoding && !device->table.takes_encodings)
            return false;
        given[i] = made->operands[i].encoding ? made->encoded : made->memory[i];
    }
    note_constants(&test, made->operands, given, count);
    trp_launch offered = hide_sizes(made);
    if (!trp_device_takes(device, &offered))
        return false;

    trp_prepared prepared = prepare(&test, &offered);
    guarded got[TRP_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        int owner = (int)made->operands[i].tensor;
        got[i] = owner < i ? got[owner] : copy_guarded(region, given[i]);
    }
    trp_status status =
        bind_and_launch(&test, &prepared, (const trp_launch *[]){&made->launch}, got, count);
    if (run_reference(made) == TRP_ERR_RANGE) {
        if (status != TRP_ERR_RANGE)
            trp_raise(region, TRP_ERR_DEVICE, "an index out of range gave %s",
                      trp_status_name(status));
        return true;
    }
    require(&test, status, "launch");
    for (int i = 0; i < count; i++)
        if (made->operands[i].flags & TRP_OPERAND_WRITTEN)
            compare_result(made, i, got[i].bytes);
    for (int i = 0; i < count; i++)
        compare_untouched(region, given[made->operands[i].tensor], got[i].bytes, i);
    return true;
}
