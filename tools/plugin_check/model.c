/* The model is loaded for a proxy device, which takes and merges what the plugin does. At each
 * launch the proxy copies the operands twice, between guard bytes. The CPU plugin works on one
 * copy, a launch at a time, and the plugin under test on the other. The run goes on with the CPU's
 * results, so that one fault does not spread. (The scalar reference would take minutes over a real
 * network.) */
#include "model.h"

#include "crash.h"
#include "trial.h"

#include "actors/run/engine.h"
#include "backend/device.h"
#include "compile/plan.h"
#include "graph/weights.h"
#include "tensor/dtype.h"
#include "tools/text.h"

#include <math.h>
#include <pthread.h>
#include <string.h>
#include <troupe/extend.h>

/* Real data cancels, so an error is allowed in proportion to the result's largest element. */
#define SHARE_OF_LARGEST 1e-4
#define SHARE_IF_ROUNDED_TO_BYTES 2e-2

#define CRASHED_ELSEWHERE "CRASHED outside a launch, as in describing, preparing or sizing\n"

typedef struct proxy_kernel {
    trp_prepared prepared;
    const char *name, *fault;
    bool has_run;
} proxy_kernel;

/* A copy of the launches that were bound. */
typedef struct proxy_binding {
    trp_launch launches[TRP_MAX_KERNEL_LAUNCHES];
    int64_t area_dims[TRP_MAX_KERNEL_LAUNCHES][TRP_MAX_RANK];
    int operand_count;
    trp_operand operands[TRP_MAX_KERNEL_OPERANDS];
    int64_t dims[TRP_MAX_KERNEL_OPERANDS][TRP_MAX_RANK],
        strides[TRP_MAX_KERNEL_OPERANDS][TRP_MAX_RANK];
} proxy_binding;

/* A table's entries have no room for more than the plugin's own state. */
static struct {
    pthread_mutex_t lock; /* For all that follows, since parallel paths launch at once. */
    const trp_device *device, *cpu;
    trp_region region;
    TRP_LIST(proxy_kernel *) kernels;
    bool claims_operators;
} proxy = {PTHREAD_MUTEX_INITIALIZER};

static trp_status try_locked(trp_region *region, void (*body)(void *), void *context,
                             trp_error *error)
{
    pthread_mutex_lock(&proxy.lock);
    trp_status status = trp_region_try(region, body, context, error);
    pthread_mutex_unlock(&proxy.lock);
    return status;
}

/* ---- One launch of a kernel ---- */

typedef struct comparison {
    proxy_kernel *kernel;
    const trp_call *call;
    trp_region region;
    bool has_results; /* The run can go on. */
    const char *fault;

    /* For each operand of the kernel. Views of one tensor share its copies. */
    int count;
    const trp_operand *operands;
    guarded wanted[TRP_MAX_KERNEL_OPERANDS], got[TRP_MAX_KERNEL_OPERANDS];
} comparison;

/* Widens [*low, *high) to the bytes that an operand reaches, counted from its buffer's handle. */
static void add_extent(const trp_operand *view, trp_buffer buffer, int64_t *low, int64_t *high)
{
    int64_t width = (int64_t)trp_dtype_size(view->dtype),
            ends[] = {0, view->encoding ? view->encoding->size : width};
    for (int axis = 0; !view->encoding && axis < view->rank; axis++) {
        if (view->dims[axis] == 0 && view->strides[axis] != 0)
            return;
        ends[view->strides[axis] > 0] +=
            TRP_MAX(view->dims[axis] - 1, 0) * view->strides[axis] * width;
    }
    *low = TRP_MIN(*low, buffer.offset + ends[0]);
    *high = TRP_MAX(*high, buffer.offset + ends[1]);
}

static void copy_tensor(comparison *job, int first)
{
    const trp_buffer *buffers = job->call->buffers;
    uint32_t tensor = job->operands[first].tensor;
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (int i = first; buffers[first].handle && i < job->count; i++)
        if (job->operands[i].tensor == tensor)
            add_extent(&job->operands[i], buffers[i], &low, &high);
    if (low > high)
        low = high = 0;
    guarded wanted = new_guarded(&job->region, (size_t)(high - low));
    if (low < high)
        memcpy(wanted.bytes + wanted.first, (char *)buffers[first].handle + low,
               (size_t)(high - low));
    guarded got = copy_guarded(&job->region, wanted);
    for (int i = first; i < job->count; i++) {
        if (job->operands[i].tensor != tensor)
            continue;
        wanted.first = got.first = GUARD_SIZE + (low < high ? buffers[i].offset - low : 0);
        job->wanted[i] = wanted;
        job->got[i] = got;
    }
}

/* A launch whose operands begin at the kernel's operand `first`, on the CPU's copies. */
static sample *new_sample(comparison *job, const trp_launch *launch, int first)
{
    sample *made = TRP_COPY(&job->region, (&(sample){&job->region, .launch = *launch}), 1);
    for (int i = 0; i < launch->operand_count; i++) {
        made->operands[i] = launch->operands[i];
        made->operands[i].tensor = (uint32_t)i;
        made->memory[i] = job->wanted[first + i];
    }
    return made;
}

/* Both pointers are to the operand's first element. */
static void copy_elements(const sample *made, int index, char *to, const char *from)
{
    EACH_POINT (at, stored_rank(made, index), made->operands[index].dims) {
        int64_t offset = offset_at(made, index, at) - made->memory[index].first;
        memcpy(to + offset, from + offset, trp_dtype_size(made->operands[index].dtype));
    }
}

static char *first_element(guarded memory)
{
    return memory.bytes + memory.first;
}

static void deliver_results(comparison *job, const sample *made, int first)
{
    for (int i = 0; i < made->launch.operand_count; i++) {
        trp_buffer buffer = job->call->buffers[first + i];
        if (made->operands[i].flags & TRP_OPERAND_WRITTEN && buffer.handle)
            copy_elements(made, i, (char *)buffer.handle + buffer.offset,
                          first_element(made->memory[i]));
    }
}

static void clear_outputs(comparison *job, const sample *made, int first)
{
    for (int i = first; i < first + made->launch.operand_count; i++) {
        if (job->operands[i].flags & TRP_OPERAND_WRITTEN) {
            memset(job->wanted[i].bytes, GUARD_BYTE, job->wanted[i].size);
            memset(job->got[i].bytes, GUARD_BYTE, job->got[i].size);
        }
    }
}

/* What the run left in a result may be zeros, which would hide a kernel that adds to it. */
static void spoil_results(comparison *job, const sample *made, int first)
{
    for (int i = 0; made->launch.primitive != TRP_PRIM_SCATTER && i < made->launch.operand_count;
         i++) {
        const trp_operand *view = &made->operands[i];
        bool is_read = false;
        for (int j = 0; j < job->count; j++)
            is_read |= job->got[j].bytes == job->got[first + i].bytes &&
                       !(job->operands[j].flags & TRP_OPERAND_WRITTEN);
        if (is_read)
            continue;
        EACH_POINT (at, stored_rank(made, i), view->dims)
            memset(job->got[first + i].bytes + offset_at(made, i, at), GUARD_BYTE,
                   trp_dtype_size(view->dtype));
    }
}

/* Only the plugin knows what its operator gives, but it must fill the shape that it described. A
 * shorter element could well hold the guard bytes' value. */
static void adopt_output(const sample *made, int index, guarded got)
{
    const trp_operand *view = &made->operands[index];
    size_t width = trp_dtype_size(view->dtype);
    EACH_POINT (at, view->rank, view->dims) {
        int64_t offset = offset_at(made, index, at);
        if (width >= 4 && memcmp(got.bytes + offset, got.bytes, width) == 0)
            trp_raise(made->region, TRP_ERR_DEVICE,
                      "operand %d, of shape %s, is unwritten at %s, or only added to", index,
                      trp_format_dims((size_t)view->rank, view->dims).text,
                      trp_format_dims((size_t)view->rank, at).text);
    }
    copy_elements(made, index, first_element(made->memory[index]), first_element(got));
}

static void compare_to_scale(sample *made, int index, char *got)
{
    double largest = 0;
    EACH_POINT (at, stored_rank(made, index), made->operands[index].dims) {
        double value = fabs(load(made, index, at).real);
        largest = isfinite(value) ? fmax(largest, value) : largest;
    }
    const bool is_rounded = made->launch.precision == TRP_PRECISION_INT8;
    made->absolute_tolerance =
        (is_rounded ? SHARE_IF_ROUNDED_TO_BYTES : SHARE_OF_LARGEST) * largest + 1e-6;
    compare_result(made, index, got);
}

static void judge_results(comparison *job, sample *made, int first)
{
    for (int i = 0; i < made->launch.operand_count; i++) {
        guarded got = job->got[first + i];
        if (!(made->operands[i].flags & TRP_OPERAND_WRITTEN))
            continue;
        if (job->kernel->prepared.unused_operands >> (first + i) & 1)
            copy_elements(made, i, first_element(got), first_element(made->memory[i]));
        else if (made->launch.primitive == TRP_PRIM_CUSTOM)
            adopt_output(made, i, got);
        else
            compare_to_scale(made, i, got.bytes);
    }
}

/* Launches the kernel again, on new copies whose outputs hold zeros. */
static const guarded *launch_on_zeros(comparison *job, const trp_launch *const *launches)
{
    guarded *memory = TRP_NEW_ARRAY(&job->region, guarded, (size_t)job->count);
    for (int i = 0; i < job->count; i++) {
        memory[i] = copy_guarded(&job->region, job->got[i]);
        if (job->operands[i].flags & TRP_OPERAND_WRITTEN)
            memset(memory[i].bytes + GUARD_SIZE, 0, memory[i].size - GUARD_SIZE - GUARD_SIZE);
    }
    trial test = {proxy.device, &job->region, {.message = "no reason given"}};
    require(&test, bind_and_launch(&test, &job->kernel->prepared, launches, memory, job->count),
            "launch");
    return memory;
}

/* An operator that draws random numbers gives other results each time, and passes. */
static void check_outputs_are_not_read(comparison *job, const trp_launch *const *launches)
{
    const guarded *second = launch_on_zeros(job, launches);
    for (int i = 0; i < job->count; i++)
        if (memcmp(second[i].bytes, job->got[i].bytes, second[i].size) != 0 &&
            memcmp(second[i].bytes, launch_on_zeros(job, launches)[i].bytes, second[i].size) == 0)
            trp_raise(&job->region, TRP_ERR_DEVICE,
                      "operand %d depends on what it held before the launch", i);
}

static void compare_kernel(void *context)
{
    comparison *job = context;
    on_crash_print("CRASHED %s\n", printable(&job->region, job->kernel->name));
    const proxy_binding *binding = job->call->binding;
    job->operands = binding->operands;
    job->count = binding->operand_count;
    for (int i = 0; i < job->count; i++)
        if (!job->wanted[i].bytes)
            copy_tensor(job, i);

    int launch_count = job->kernel->prepared.launch_count, firsts[TRP_MAX_KERNEL_LAUNCHES];
    const trp_launch *launches[TRP_MAX_KERNEL_LAUNCHES];
    sample *samples[TRP_MAX_KERNEL_LAUNCHES];
    bool has_custom = false;
    for (int i = 0; i < launch_count; i++) {
        launches[i] = &binding->launches[i];
        firsts[i] = (int)(launches[i]->operands - binding->operands);
        samples[i] = new_sample(job, launches[i], firsts[i]);
        has_custom |= launches[i]->primitive == TRP_PRIM_CUSTOM;
        if (launches[i]->primitive == TRP_PRIM_CUSTOM)
            clear_outputs(job, samples[i], firsts[i]);
        else
            spoil_results(job, samples[i], firsts[i]);
    }
    /* What follows one of the plugin's operators in a kernel has no input on the CPU's side. */
    for (int i = 0; !has_custom && i < launch_count; i++) {
        run_on_device(proxy.cpu, launches[i], &job->region, job->wanted + firsts[i]);
        deliver_results(job, samples[i], firsts[i]);
    }
    job->has_results = !has_custom;

    trial test = {proxy.device, &job->region, {.message = "no reason given"}};
    require(&test, bind_and_launch(&test, &job->kernel->prepared, launches, job->got, job->count),
            "launch");
    for (int i = 0; i < launch_count; i++) {
        if (has_custom)
            samples[i]->launch.primitive = TRP_PRIM_CUSTOM;
        judge_results(job, samples[i], firsts[i]);
        if (has_custom)
            deliver_results(job, samples[i], firsts[i]);
    }
    job->has_results = true;
    for (int i = 0; i < job->count; i++)
        compare_untouched(&job->region, job->wanted[i], job->got[i].bytes, i);
    if (has_custom && launch_count == 1)
        check_outputs_are_not_read(job, launches);
}

/* ---- The proxy's table ---- */

static void note_verdict(void *context)
{
    const comparison *job = context;
    on_crash_print(CRASHED_ELSEWHERE);
    job->kernel->has_run = true;
    if (job->fault && !job->kernel->fault)
        job->kernel->fault = trp_region_printf(&proxy.region, "%s", job->fault);
}

static trp_status launch_proxy(const trp_call *call)
{
    comparison job = {call->kernel, call, {proxy.region.heap}};
    trp_status status = try_locked(&job.region, compare_kernel, &job, call->error);
    trp_region_release(&job.region);
    job.fault = status == TRP_OK ? NULL : call->error->message;
    trp_status noted = try_locked(&proxy.region, note_verdict, &job, call->error);
    return job.has_results ? noted : status;
}

typedef struct preparation {
    const trp_launch *const *launches;
    trp_prepared *prepared;
} preparation;

static void add_kernel(void *context)
{
    const preparation *job = context;
    proxy_kernel *kernel = TRP_COPY(&proxy.region, &(proxy_kernel){*job->prepared}, 1);
    const char *primitives = "";
    for (int i = 0; i < kernel->prepared.launch_count; i++) {
        primitives = trp_region_printf(&proxy.region, "%s%s%s", primitives, i ? "+" : "",
                                       trp_primitive_name(job->launches[i]->primitive));
        proxy.claims_operators |= job->launches[i]->primitive == TRP_PRIM_CUSTOM;
    }
    kernel->name = trp_region_printf(&proxy.region, "%s (%s)", job->launches[0]->name, primitives);
    TRP_PUSH(&proxy.region, proxy.kernels, kernel);
    /* No operand is unused: the CPU needs them all. */
    *job->prepared = (trp_prepared){kernel, kernel->prepared.launch_count, sizeof(proxy_binding)};
}

static trp_status prepare_proxy(void *device, const trp_launch *const *launches, size_t count,
                                trp_prepared *out, trp_error *error)
{
    /* The proxy has no memory of its own, but what the plugin packs must go to the plugin's. */
    for (size_t i = 0; i < count; i++)
        for (int j = 0; j < launches[i]->operand_count; j++)
            if (launches[i]->operands[j].weight)
                launches[i]->operands[j].weight->store->packer = proxy.device;
    trp_status status = proxy.device->table.prepare(device, launches, count, out, error);
    if (status != TRP_OK)
        return status;
    void *kernel = out->kernel;
    if (out->launch_count < 1 || (size_t)out->launch_count > count)
        status = trp_fail(error, TRP_ERR_DEVICE, "prepare took %d of %zu launches",
                          out->launch_count, count);
    else
        status = try_locked(&proxy.region, add_kernel, &(preparation){launches, out}, error);
    if (status != TRP_OK)
        proxy.device->table.release(device, kernel);
    return status;
}

static void release_proxy(void *device, void *kernel)
{
    proxy.device->table.release(device, ((proxy_kernel *)kernel)->prepared.kernel);
}

static const int64_t *keep_list(int64_t *room, const int64_t *list, int count)
{
    return count ? memcpy(room, list, (size_t)count * sizeof *list) : room;
}

static trp_status bind_proxy(void *kernel, const trp_launch *const *launches, void *binding,
                             size_t *out_workspace, trp_error *error)
{
    (void)error;
    proxy_binding *kept = binding;
    int at = 0;
    for (int i = 0; i < ((const proxy_kernel *)kernel)->prepared.launch_count; i++) {
        trp_launch *launch = memcpy(&kept->launches[i], launches[i], sizeof *launch);
        launch->area.dims = keep_list(kept->area_dims[i], launch->area.dims, launch->area.rank);
        launch->operands = &kept->operands[at];
        for (int j = 0; j < launch->operand_count; j++, at++) {
            trp_operand *view =
                memcpy(&kept->operands[at], &launches[i]->operands[j], sizeof *view);
            view->dims = keep_list(kept->dims[at], view->dims, view->rank);
            view->strides = keep_list(kept->strides[at], view->strides, view->rank);
        }
    }
    kept->operand_count = at;
    *out_workspace = 0;
    return TRP_OK;
}

/* With the plugin's own state, the entries that only answer questions need no proxy. */
static trp_status open_proxy(const trp_host *host, void **out_device, trp_error *error)
{
    (void)host, (void)error;
    *out_device = proxy.device->state;
    return TRP_OK;
}

static void close_proxy(void *device)
{
    (void)device;
}

/* ---- The run ---- */

static void end_proxy(void *runtime)
{
    (void)trp_runtime_drain(runtime, TRP_FOREVER);
    trp_region_release(&proxy.region);
}

/* Messages name the plugin, unless it is the one that it is compared with. */
static const char *proxy_name(const trp_device *device)
{
    return strcmp(device->table.name, "cpu") == 0 ? "checked cpu" : device->table.name;
}

static void start_proxy(cli_session *session, const trp_device *device)
{
    trp_engine *engine;
    must(session, trp_engine_of(session->runtime, &engine, &session->error));
    must(session, trp_registry_open(engine->registry, "cpu", &proxy.cpu, &session->error));
    proxy.device = device;
    proxy.region.heap = session->region->heap;
    trp_region_defer(session->region, end_proxy, session->runtime);

    /* All else is the plugin's own. The proxy is in host memory, and launches under a lock. */
    trp_plugin table = device->table;
    table.size = sizeof table;
    table.name = proxy_name(device);
    table.open = open_proxy;
    table.close = close_proxy;
    table.prepare = prepare_proxy;
    table.release = release_proxy;
    table.bind = bind_proxy;
    table.unbind = NULL;
    table.launch = launch_proxy;
    table.extra.set_thread_pool = NULL;
    table.extra.launch_with_profiler = NULL;
    table.warning = NULL;
    table.memory = (trp_memory_funcs){0};
    table.is_interruptible = false;
    must(session, trp_runtime_add_plugin(session->runtime, &table, &session->error));
}

/* A run through the proxy, and then one on the CPU. */
typedef struct rerun {
    cli_session *session, *proxied;
    trp_model *model;
    const char *path;
    input_list inputs;
    const trp_literal *got;
    bool has_loaded;
} rerun;

static void run_proxied(void *context)
{
    rerun *job = context;
    job->got = run_model(job->proxied, job->model, job->inputs);
}

static void compare_outputs(void *context)
{
    rerun *job = context;
    trp_region *region = job->session->region;
    trp_model *model = load_model(job->session, job->path);
    job->has_loaded = true;
    const trp_literal *wanted = run_model(job->session, model, job->inputs), *got = job->got;
    for (size_t i = 0; i < trp_model_output_count(model); i++, wanted++, got++) {
        const char *type = format_type(region, got), *wanted_type = format_type(region, wanted);
        if (strcmp(type, wanted_type) != 0)
            trp_raise(region, TRP_ERR_SHAPE, "output %zu is %s; expected %s", i, type, wanted_type);
        const int64_t count = element_count(wanted), one = 1;
        sample made = {region, .operands = {{wanted->dtype, 1, &count, &one}},
                       .memory = {{(char *)wanted->data}}};
        compare_to_scale(&made, 0, trp_region_copy(region, got->data, got->size, 1));
    }
}

void check_model(cli_session *session, const trp_device *device, const char *path,
                 verdict_fn *report, void *context)
{
    on_crash_print(CRASHED_ELSEWHERE);
    start_proxy(session, device);
    cli_options options = *session->options;
    options.model.device = proxy_name(device);
    cli_session proxied = {session->region, &options, session->runtime};
    trp_model *model = load_model(&proxied, path);
    rerun job = {session, &proxied, model, path, read_inputs(session, model)};
    invent_inputs(session, model, &job.inputs);
    trp_error error;
    trp_status status = trp_region_try(session->region, run_proxied, &job, &error);
    bool has_fault = false;
    TRP_EACH (kernel, proxy.kernels) {
        if ((*kernel)->has_run)
            report(context, (*kernel)->name, (*kernel)->fault);
        has_fault |= (*kernel)->fault != NULL;
    }
    if (status != TRP_OK) {
        if (!has_fault)
            report(context, "the run", error.message);
        return;
    }

    status = proxy.claims_operators ? trp_region_try(session->region, compare_outputs, &job, &error)
                                    : TRP_OK;
    if (job.has_loaded)
        report(context, "the outputs", status == TRP_OK ? NULL : error.message);
}
