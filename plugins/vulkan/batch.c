#include "batch.h"

#include "recording.h"

#include <string.h>

/* Past this many ranges in use at once, a barrier costs less than comparing them. */
#define MAX_OPEN_RANGES 512
/* Staging comes in pieces of at most this size, so that any slab serves any transfer. */
#define STAGING_PIECE ((size_t)8 << 20)
#define COPY_TILE ((size_t)128 << 10)

typedef struct staged {
    trp_vk_span span;
    void *target; /* Of a download. */
    size_t size;
} staged;

typedef struct trp_vk_batch {
    struct trp_vk_batch *next;
    trp_vk_device *device;
    trp_vk_command_list list;
    LIST(const char *) names; /* Of each launch. */
    LIST(staged) stagings;
    LIST(trp_vk_range) ranges; /* Of device memory that the commands touch. */
    size_t open_ranges;        /* The first of them since the last barrier. */
    double work;               /* Of the last submission. */
    bool lacks_memory;         /* One of the lists could not grow. */
} batch;

/* A batch that lacks memory fails as a whole, so the code between need not check. */
#define APPEND(queued, list, ...)                       \
    do {                                                \
        if (RESERVE((queued)->device->heap, list, 1))   \
            (list).items[(list).count++] = __VA_ARGS__; \
        else                                            \
            (queued)->lacks_memory = true;              \
    } while (0)

trp_status trp_vk_begin_batch(void *opaque, void **out_batch, trp_error *error)
{
    trp_vk_device *device = opaque;
    pthread_mutex_lock(&device->idle_lock);
    batch *queued = device->idle_batches;
    if (queued)
        device->idle_batches = queued->next;
    pthread_mutex_unlock(&device->idle_lock);
    if (!queued && !(queued = trp_vk_new(device->heap, sizeof *queued)))
        return trp_vk_fail_nomem(error);
    queued->device = device;
    *out_batch = queued;
    return TRP_OK;
}

static void add_command(batch *queued, trp_vk_command command)
{
    command.launch = queued->list.launch_count;
    APPEND(queued, queued->list.commands, command);
}

static bool conflicts(const batch *queued, size_t first, trp_vk_range range)
{
    for (size_t i = first; i < queued->ranges.count; i++) {
        const trp_vk_range *other = &queued->ranges.items[i];
        if ((range.is_written || other->is_written) && range.begin < other->end &&
            other->begin < range.end)
            return true;
    }
    return false;
}

/* Makes the next command wait for those whose memory it touches. */
static void add_barrier_if_needed(batch *queued, const trp_vk_range *ranges, size_t count)
{
    bool waits = queued->ranges.count - queued->open_ranges > MAX_OPEN_RANGES;
    for (size_t i = 0; !waits && i < count; i++)
        waits = conflicts(queued, queued->open_ranges, ranges[i]);
    if (waits) {
        add_command(queued, (trp_vk_command){BARRIER});
        queued->open_ranges = queued->ranges.count;
    }
    for (size_t i = 0; i < count; i++)
        APPEND(queued, queued->ranges, ranges[i]);
}

static void add_copy(batch *queued, trp_vk_span from, trp_vk_span to, size_t size)
{
    add_command(queued, (trp_vk_command){COPY,
                                         .from = from.buffer,
                                         .to = to.buffer,
                                         from.slab,
                                         to.slab,
                                         {from.offset, to.offset, size}});
}

static trp_status stage(batch *queued, void *target, size_t size, trp_vk_span *out,
                        trp_error *error)
{
    if (!RESERVE(queued->device->heap, queued->stagings, 1))
        return trp_vk_fail_nomem(error);
    TRY(trp_vk_allocate(queued->device, FOR_STAGING, size, out, error));
    queued->stagings.items[queued->stagings.count++] = (staged){*out, target, size};
    return TRP_OK;
}

typedef struct host_copy {
    char *to;
    const char *from;
    size_t size;
} host_copy;

static void copy_tile(void *context, size_t tile, size_t worker)
{
    (void)worker;
    const host_copy *copy = context;
    size_t start = tile * COPY_TILE;
    memcpy(copy->to + start, copy->from + start, MIN(COPY_TILE, copy->size - start));
}

static void copy_on_host(const trp_vk_device *device, host_copy copy)
{
    size_t tiles = (copy.size + COPY_TILE - 1) / COPY_TILE;
    device->pool->parallel_for(device->pool->runtime, tiles, copy_tile, &copy);
}

static trp_status upload(batch *queued, VkDeviceAddress address, const char *from, size_t size,
                         trp_error *error)
{
    trp_vk_device *device = queued->device;
    trp_vk_range range = {address, address + size, true};
    char *mapped = trp_vk_locate(device, address).mapped;
    if (mapped && !conflicts(queued, 0, range)) {
        copy_on_host(device, (host_copy){mapped, from, size});
        return TRP_OK;
    }
    add_barrier_if_needed(queued, &range, 1);
    for (size_t done = 0; done < size; done += STAGING_PIECE) {
        size_t piece = MIN(size - done, STAGING_PIECE);
        trp_vk_span staging;
        TRY(stage(queued, NULL, piece, &staging, error));
        copy_on_host(device, (host_copy){staging.mapped, from + done, piece});
        add_copy(queued, staging, trp_vk_locate(device, address + done), piece);
    }
    return TRP_OK;
}

static trp_status download(batch *queued, char *to, VkDeviceAddress address, size_t size,
                           trp_error *error)
{
    add_barrier_if_needed(queued, &(trp_vk_range){address, address + size, false}, 1);
    for (size_t done = 0; done < size; done += STAGING_PIECE) {
        size_t piece = MIN(size - done, STAGING_PIECE);
        trp_vk_span staging;
        TRY(stage(queued, to + done, piece, &staging, error));
        add_copy(queued, trp_vk_locate(queued->device, address + done), staging, piece);
    }
    return TRP_OK;
}

/* A shader's table holds the addresses of its operands and workspace, then its binding's words. */
static uint32_t add_table(batch *queued, const trp_vk_kernel *kernel, const trp_vk_binding *binding,
                          const VkDeviceAddress *addresses)
{
    const trp_vk_device *device = queued->device;
    size_t address_bytes = (kernel->operand_count + 1) * sizeof *addresses;
    size_t word_bytes = (PLANNED_WORDS + kernel->number_count) * sizeof *binding->words;
    size_t size = round_up(address_bytes + word_bytes,
                           device->properties.limits.minUniformBufferOffsetAlignment);
    size_t offset = queued->list.table.count;
    if (!RESERVE(device->heap, queued->list.table, size)) {
        queued->lacks_memory = true;
        return 0;
    }
    memcpy(queued->list.table.items + offset, addresses, address_bytes);
    memcpy(queued->list.table.items + offset + address_bytes, binding->words, word_bytes);
    queued->list.table.count += size;
    return (uint32_t)offset;
}

/* Splits the groups into dispatches and submissions that keep to the device's limits. */
static void add_dispatches(batch *queued, trp_vk_command command, int64_t groups, double group_work)
{
    const trp_vk_options *limits = &queued->device->options;
    double most_work = (double)limits->max_work;
    int64_t step = (int64_t)MIN((double)limits->max_groups, MAX(most_work / group_work, 1));
    for (int64_t first = 0; first < groups; first += step) {
        command.first_group = (uint32_t)first;
        command.groups = (uint32_t)MIN(step, groups - first);
        double work = command.groups * group_work;
        if (queued->work > 0 && queued->work + work > most_work) {
            add_command(queued, (trp_vk_command){END_OF_SUBMISSION});
            queued->work = 0;
        }
        queued->work += work;
        add_command(queued, command);
    }
}

static char *pointer_to(trp_buffer buffer)
{
    return (char *)buffer.handle + buffer.offset;
}

static VkDeviceAddress address_of(trp_buffer buffer)
{
    return (uintptr_t)buffer.handle + (uint64_t)buffer.offset;
}

static void add_shader(batch *queued, const trp_call *call)
{
    const trp_vk_kernel *kernel = call->kernel;
    const trp_vk_binding *binding = call->binding;
    VkDeviceAddress addresses[TRP_MAX_OPERANDS + 1];
    trp_vk_range ranges[TRP_MAX_OPERANDS + 1];
    size_t range_count = 0;
    for (size_t i = 0; i <= kernel->operand_count; i++) {
        addresses[i] = address_of(i < kernel->operand_count ? call->buffers[i] : call->workspace);
        if (i == kernel->packed.operand && kernel->packed.address)
            addresses[i] = kernel->packed.address;
        trp_vk_range reach = binding->reaches[i];
        if (reach.begin != reach.end)
            ranges[range_count++] = (trp_vk_range){addresses[i] + reach.begin,
                                                   addresses[i] + reach.end, reach.is_written};
    }
    trp_vk_command command = {DISPATCH,
                              .table_offset = add_table(queued, kernel, binding, addresses),
                              .pipeline = kernel->pipelines[binding->plan.takes_second]->handle};
    const trp_vk_plan *plan = &binding->plan;
    for (; command.phase < plan->phases + (plan->closing_groups > 0); command.phase++) {
        add_barrier_if_needed(queued, ranges, range_count);
        add_dispatches(queued, command,
                       command.phase < plan->phases ? plan->groups : plan->closing_groups,
                       plan->group_work);
    }
}

trp_status trp_vk_launch(const trp_call *call)
{
    batch *queued = call->batch;
    const trp_vk_kernel *kernel = call->kernel;
    const trp_vk_binding *binding = call->binding;
    const trp_buffer *buffers = call->buffers;
    size_t size = binding->reaches[0].end;
    if (kernel->primitive == TRP_PRIM_UPLOAD && size > 0)
        TRY(upload(queued, address_of(buffers[1]), pointer_to(buffers[0]), size, call->error));
    else if (kernel->primitive == TRP_PRIM_DOWNLOAD && size > 0)
        TRY(download(queued, pointer_to(buffers[1]), address_of(buffers[0]), size, call->error));
    else if (binding->plan.groups > 0)
        add_shader(queued, call);
    add_command(queued, (trp_vk_command){END_OF_LAUNCH});
    APPEND(queued, queued->names, kernel->name);
    queued->list.launch_count++;
    return TRP_OK;
}

static trp_status run_batch(const batch *queued, trp_time_fn *report, void *context,
                            trp_error *error)
{
    if (queued->lacks_memory)
        return trp_vk_fail_nomem(error);
    uint32_t failed = 0;
    if (queued->list.commands.count > 0)
        TRY(trp_vk_run_commands(queued->device, &queued->list, report, context, &failed, error));
    if (failed)
        return trp_vk_fail(error, TRP_ERR_RANGE, "node '%s': an index is out of range",
                           queued->names.items[failed - 1]);
    return TRP_OK;
}

trp_status trp_vk_finish_batch(void *opaque, trp_time_fn *report, void *context, trp_error *error)
{
    batch *queued = opaque;
    trp_vk_device *device = queued->device;
    trp_status status = run_batch(queued, report, context, error);
    for (size_t i = 0; i < queued->stagings.count; i++) {
        const staged *each = &queued->stagings.items[i];
        if (status == TRP_OK && each->target)
            copy_on_host(device, (host_copy){each->target, each->span.mapped, each->size});
        trp_vk_free(device, each->span.address);
    }
    queued->list.commands.count = queued->list.table.count = queued->list.launch_count = 0;
    queued->names.count = queued->stagings.count = queued->ranges.count = queued->open_ranges = 0;
    queued->work = 0;
    queued->lacks_memory = false;

    pthread_mutex_lock(&device->idle_lock);
    queued->next = device->idle_batches;
    device->idle_batches = queued;
    pthread_mutex_unlock(&device->idle_lock);
    return status;
}

void trp_vk_free_batches(trp_vk_device *device)
{
    for (batch *gone; (gone = device->idle_batches); trp_vk_delete(device->heap, gone)) {
        device->idle_batches = gone->next;
        trp_vk_delete(device->heap, gone->list.commands.items);
        trp_vk_delete(device->heap, gone->list.table.items);
        trp_vk_delete(device->heap, gone->names.items);
        trp_vk_delete(device->heap, gone->stagings.items);
        trp_vk_delete(device->heap, gone->ranges.items);
    }
}

trp_status trp_vk_write(trp_vk_device *device, VkDeviceAddress to, const char *from, size_t size,
                        trp_error *error)
{
    for (size_t done = 0; done < size; done += STAGING_PIECE) {
        void *queued;
        TRY(trp_vk_begin_batch(device, &queued, error));
        trp_status status =
            upload(queued, to + done, from + done, MIN(size - done, STAGING_PIECE), error);
        TRY(trp_vk_finish_batch(queued, NULL, NULL, error));
        TRY(status);
    }
    return TRP_OK;
}
