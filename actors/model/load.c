/* Loading a model, and freeing it. */
#include "actors/model/model.h"

#include "import/import.h"

#include <string.h>

#define SMALLEST_SLAB ((size_t)64 << 10)
#define LARGEST_SLAB ((size_t)32 << 20)

static void describe_ports(trp_model *model)
{
    trp_region *region = &model->source.region;
    const trp_op_graph *graph = &model->source.graph;
    if (graph->inputs.count > TRP_MAX_INPUTS)
        trp_raise(region, TRP_ERR_LIMIT, "the model has %zu inputs, and the limit is %d",
                  graph->inputs.count, TRP_MAX_INPUTS);
    model->inputs = graph->inputs.items;
    model->outputs = graph->outputs.items;
    TRP_EACH (port, graph->inputs) {
        port->has_default = port->is_optional;
        *trp_map_slot(region, &model->input_names, port->name, strlen(port->name)) = port;
    }
    TRP_EACH (initializer, graph->initializers) {
        trp_port *port = trp_find_input(model, initializer->name);
        if (port)
            port->has_default = true;
    }
}

static void compile_first(trp_model *model)
{
    trp_region *region = &model->source.region;
    size_t weight_bytes = 0;
    TRP_EACH (literal, model->source.literals)
        weight_bytes += (*literal)->size / (model->request.weight_type ? 2 : 1);
    model->weights.slab_size = TRP_MIN(TRP_MAX(weight_bytes, SMALLEST_SLAB), LARGEST_SLAB);

    trp_error error;
    trp_compile_outcome outcome;
    if (trp_add_variant(model, NULL, NULL, NULL, &outcome, &error) != TRP_OK) {
        if (!outcome.needs_example)
            trp_raise(region, error.status, "%s", error.message);
        model->deferred = trp_region_printf(region, "%s", error.message);
    }

    /* Other variants lower the same nodes, and so can share the packed weights, unless they may
     * take other branches or be fed what is now a constant. */
    bool needs_originals = model->deferred || model->variants[0]->plan->skipped_code;
    for (size_t i = 0; i < model->source.graph.inputs.count; i++)
        needs_originals |= model->inputs[i].has_default;
    model->weights.region.parent = region;
    trp_weights_detach(&model->weights, &model->source, needs_originals);
}

static trp_status open_devices(trp_model *model, const trp_model_options *options, trp_error *error)
{
    trp_compile_request *request = &model->request;
    *request =
        (trp_compile_request){&model->source, &model->weights,
                              .strict_device = options->strict_device, .no_fuse = options->no_fuse};
    request->last_position = options->last_position;
    request->precision = options->fast_products ? TRP_PRECISION_FAST : TRP_PRECISION_FULL;
    if (options->precision == TRP_F16 || options->precision == TRP_BF16)
        request->weight_type = options->precision;
    else if (options->precision != TRP_NO_DTYPE && options->precision != TRP_F32)
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "the precision must be float32, float16 or bfloat16");
    trp_registry *registry = model->engine->registry;
    trp_status status = trp_registry_open(registry, "cpu", &request->cpu, error);
    request->device = request->cpu;
    if (status == TRP_OK && options->device)
        status = trp_registry_open(registry, options->device, &request->device, error);
    return status;
}

/* The model comes from the path or the builder, if one is set, and else from the bytes. */
typedef struct loading {
    const char *path;
    trp_builder *builder;
    const void *bytes;
    size_t size;
    trp_model_options options;
    trp_model *model;
} loading;

static trp_status read_source(const loading *job, trp_source *source, trp_error *error)
{
    if (job->path)
        return trp_import_file(source, job->path, error);
    if (!job->builder)
        return trp_import_memory(source, job->bytes, job->size, job->options.data_dir, error);
    trp_take_built_source(job->builder, source);
    return TRP_OK;
}

static void prepare(void *context)
{
    const loading *job = context;
    trp_model *model = job->model;
    if (job->options.output_count > 0)
        trp_keep_outputs(&model->source, job->options.outputs, job->options.output_count);
    trp_error error;
    trp_raise_on_error(&model->source.region, open_devices(model, &job->options, &error), &error);
    describe_ports(model);
    compile_first(model);
}

static trp_status load(trp_runtime *runtime, loading job, const trp_model_options *given,
                       trp_model **out, trp_error *error)
{
    trp_engine *engine;
    trp_status status = trp_copy_options(&job.options, sizeof job.options, given, error);
    if (status != TRP_OK || (status = trp_engine_of(runtime, &engine, error)) != TRP_OK)
        return status;
    trp_model *model = job.model =
        trp_calloc(engine->heap, 1, sizeof *model + engine->pool.workers * sizeof(trp_model_shard));
    if (!model)
        return trp_fail_nomem(error);
    model->engine = engine;
    trp_runtime_retain(runtime);
    model->shards_in_use = engine->pool.workers;
    for (size_t i = 0; i < engine->pool.workers; i++)
        model->shards[i].references = 1;
    const char *default_name = job.path ? basename(job.path) : "model";
    trp_copy_text(model->name, sizeof model->name,
                  job.options.name ? job.options.name : default_name);
    model->source.region.heap = model->source.files.heap = model->weights.region.heap =
        engine->heap;
    model->weights.pool = &engine->pool;
    pthread_mutex_init(&model->compile_lock, NULL);
    model->lock = (pthread_mutex_t)TRP_BRIEF_LOCK;

    model->counters =
        trp_calloc(engine->heap, 1,
                   sizeof *model->counters + engine->pool.workers * sizeof(trp_counter_shard));
    if (model->counters)
        model->counters->references = 1;
    status = model->counters ? read_source(&job, &model->source, error) : trp_fail_nomem(error);
    if (status == TRP_OK)
        status = trp_region_try(&model->source.region, prepare, &job, error);
    trp_region_release(&model->source.files);
    if (status == TRP_OK)
        *out = model;
    else
        trp_model_release(model);
    return status;
}

trp_status trp_model_load(trp_runtime *runtime, const char *path, const trp_model_options *options,
                          trp_model **out, trp_error *error)
{
    *out = NULL;
    if (!path)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the model's path is NULL");
    trp_status status = load(runtime, (loading){path}, options, out, error);
    return status == TRP_OK ? TRP_OK : trp_add_context(error, status, "%s", path);
}

trp_status trp_model_load_memory(trp_runtime *runtime, const void *bytes, size_t size,
                                 const trp_model_options *options, trp_model **out,
                                 trp_error *error)
{
    *out = NULL;
    if (!bytes && size > 0)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the model's bytes are NULL");
    return load(runtime, (loading){.bytes = bytes, .size = size}, options, out, error);
}

trp_status trp_builder_finish(trp_builder *builder, const trp_model_options *options,
                              trp_model **out, trp_error *error)
{
    *out = NULL;
    trp_runtime *runtime;
    trp_status status = trp_close_builder(builder, &runtime, error);
    if (status == TRP_OK)
        status = load(runtime, (loading){.builder = builder}, options, out, error);
    trp_builder_discard(builder);
    return status;
}

static void release_counters(trp_model *model)
{
    if (model->counters && atomic_fetch_sub(&model->counters->references, 1) == 1)
        trp_free(model->engine->heap, model->counters);
}

trp_status trp_model_inherit(trp_model *model, const trp_model *old, trp_error *error)
{
    if (!model || !old || model->engine != old->engine)
        return trp_fail(error, TRP_ERR_ARGUMENT, "two models of one runtime are needed");
    trp_status status = trp_check_usable(model->engine->runtime, error);
    if (status != TRP_OK || model == old)
        return status;
    old->counters->references++;
    release_counters(model);
    model->counters = old->counters;
    trp_copy_text(model->name, sizeof model->name, old->name);
    return TRP_OK;
}

void trp_release_shard(trp_model *model, trp_model_shard *shard)
{
    if (atomic_fetch_sub(&shard->references, 1) > 1 ||
        atomic_fetch_sub(&model->shards_in_use, 1) > 1)
        return;
    trp_destroy_variants(model);
    for (trp_pairing *pairing = model->pairings, *next; pairing; pairing = next) {
        next = pairing->next;
        trp_free(model->engine->heap, pairing);
    }
    release_counters(model);
    trp_free(model->engine->heap, model->batching.axes);
    trp_weights_release(&model->weights);
    trp_region_release(&model->source.region);
    pthread_mutex_destroy(&model->compile_lock);
    pthread_mutex_destroy(&model->lock);
    trp_runtime *runtime = model->engine->runtime;
    trp_free(model->engine->heap, model);
    trp_runtime_release(runtime);
}

void trp_model_release(trp_model *model)
{
    if (!model || trp_runtime_is_forked(model->engine->runtime))
        return;
    for (size_t i = model->engine->pool.workers; i-- > 0;)
        trp_release_shard(model, &model->shards[i]);
}
