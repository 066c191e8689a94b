/* Compiling an expression once for all sizes of its pattern, and lending out its frames. */
#include "actors/eager/expression.h"
#include "actors/eager/pattern.h"
#include "compile/compile.h"
#include "ops/lower.h"

/* An operator that needs to know a size has a recipe for each, and only the newest are tried. */
#define MOST_TRIES 8

typedef struct trp_recipe_output {
    trp_dtype dtype;
    int32_t rank, dims; /* The first slot. */
} trp_recipe_output;

typedef struct compilation {
    const trp_expression *calls;
    const trp_form *form; /* The last call. */
    trp_form *describes;
    trp_pattern pattern;
    trp_recipe *recipe;
} compilation;

/* ---- Building the graph ---- */

static bool describe_view(const trp_form *form, trp_form_output *output, trp_value x,
                          trp_value input)
{
    trp_layout *layout = &output->layout;
    *layout = (trp_layout){x->dtype, x->rank};
    if (!form->may_view || form->inputs[0].kind != TRP_INPUT_TENSOR ||
        x->storage != input->storage || !trp_all_constant(x->dims, x->rank, layout->dims) ||
        !trp_all_constant(x->strides, x->rank, layout->strides) ||
        !trp_sym_constant(x->offset, &output->offset))
        return false;
    output->offset += form->inputs[0].lowest;
    return true;
}

/* False if data decides them. */
static bool early_dims(trp_value x, trp_sym *dims)
{
    for (int axis = 0; axis < x->rank; axis++) {
        dims[axis] = x->dims[axis];
        if (trp_sym_is_late(dims[axis]) &&
            trp_sym_is_late(dims[axis] = trp_sym_simplify(dims[axis])))
            return false;
    }
    return true;
}

static void describe_results(compilation *job, const trp_value *inputs, const trp_value *results)
{
    trp_recipe *recipe = job->recipe;
    trp_graph *graph = results[0]->graph;
    trp_region *kept = &graph->plan_weights->region;
    trp_assembler *assembler = trp_assembler_create(graph->region, kept, &recipe->sizes);
    recipe->outputs = TRP_NEW_ARRAY(kept, trp_recipe_output, job->form->output_count);
    for (size_t i = 0; i < job->form->output_count; i++) {
        trp_value x = results[i];
        trp_form_output *output = &job->describes->outputs[i];
        if (x->kind != TRP_VALUE_TENSOR)
            trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "eager calls give tensors only");
        trp_sym dims[TRP_MAX_RANK];
        output->view_of = describe_view(job->form, output, x, inputs[0]) ? 0 : -1;
        if (!early_dims(x, dims))
            recipe->is_late = true;
        else if (output->view_of < 0)
            recipe->outputs[i] = (trp_recipe_output){
                x->dtype, x->rank, trp_assemble_list(assembler, dims, (size_t)x->rank, NULL)};
    }
    recipe->variables = TRP_NEW_ARRAY(kept, int32_t, job->pattern.value_count);
    for (size_t i = 0; i < job->pattern.value_count; i++)
        recipe->variables[i] = trp_assemble(assembler, job->pattern.variables[i], NULL);
    recipe->slots = TRP_NEW_ARRAY(kept, int64_t, trp_assembler_slot_count(assembler));
}

static void give_results(const compilation *job, const trp_value *results)
{
    const trp_form *form = job->form;
    for (size_t i = 0, operand = job->calls->leaf_count; i < form->output_count; i++) {
        trp_value x = results[i];
        trp_graph *graph = x->graph;
        trp_sym dims[TRP_MAX_RANK];
        if (!form->source) {
            trp_write_to_caller(
                x, trp_pattern_input(&job->pattern, graph, operand, &form->outputs[i].layout));
        } else if (job->recipe->is_late) {
            trp_hand_over(x, TRP_COPY(graph->region, &(trp_destination){.output = i}, 1));
        } else if (form->outputs[i].view_of < 0) {
            if (!early_dims(x, dims))
                trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "data decides a fused call's shape");
            trp_value place =
                trp_new_tensor(graph, TRP_STORAGE_INPUT, x->dtype, x->rank, dims, NULL);
            place->storage->input = operand++;
            trp_write_to_caller(x, place);
        }
    }
}

/* Every array is rounded to its type, even one that is fused away. */
static trp_value cast_array(trp_value x, trp_dtype dtype)
{
    return trp_rounded(trp_convert(x, dtype));
}

static void build(void *context, trp_graph *graph)
{
    compilation *job = context;
    const trp_expression *calls = job->calls;
    trp_pattern_declare(&job->pattern, graph);
    trp_value leaves[TRP_MAX_WIRES], made[TRP_MAX_DEFERRED_CALLS];
    for (size_t i = 0; i < calls->leaf_count; i++)
        leaves[i] = trp_pattern_input(&job->pattern, graph, i, calls->leaves[i]);

    const trp_wire *from = calls->wires;
    for (size_t call = 0; call < calls->count; call++) {
        const trp_form *form = calls->forms[call];
        trp_value inputs[TRP_MAX_CALL_OPERANDS] = {0}, results[TRP_MAX_CALL_OPERANDS];
        for (size_t i = 0; i < form->input_count; i++, from++) {
            const trp_form_input *input = &form->inputs[i];
            const trp_layout *layout = &input->layout;
            if (input->kind == TRP_INPUT_ABSENT)
                continue;
            trp_value x =
                input->constant ? trp_constant(graph, layout->dtype, layout->rank, layout->dims,
                                               input->constant)
                : from->source < 0
                    ? trp_pattern_view(&job->pattern, made[-1 - from->source], from->offset, layout)
                    : leaves[from->source];
            inputs[i] = cast_array(cast_array(x, input->scoped), input->promoted);
        }
        if (form->source)
            trp_lower(graph, form->source, inputs, results);
        else
            results[0] = inputs[0];
        if (call + 1 < calls->count) {
            made[call] = trp_make_dense(trp_rounded(results[0]));
            continue;
        }
        if (job->describes && form->source)
            describe_results(job, inputs, results);
        give_results(job, results);
    }
}

/* ---- Frames ---- */

static trp_tensor as_tensor(const int64_t *sizes, size_t count)
{
    return (trp_tensor){TRP_I64, 1, count, (void *)sizes};
}

void trp_put_frame(const trp_program *program, trp_frame *frame)
{
    frame->next = program->recipe->idle;
    program->recipe->idle = frame;
}

/* Sets `*out` to NULL if the sizes miss one of the recipe's assumptions. */
static trp_status take_fitting_frame(trp_engine *engine, const trp_program *program,
                                     trp_frame **out, trp_error *error)
{
    trp_recipe *recipe = program->recipe;
    trp_status status = TRP_OK;
    if ((*out = recipe->idle))
        recipe->idle = recipe->idle->next;
    else if ((status = trp_frame_create(engine, recipe->plan,
                                        ((trp_eager *)engine->parts[TRP_EAGER_PART].object)->group,
                                        out, error)) != TRP_OK)
        return status;
    bool fits;
    trp_tensor sizes = as_tensor(program->sizes, program->size_count);
    status = trp_frame_fit(*out, (const trp_tensor *[]){&sizes}, &fits, error);
    if (!fits) {
        trp_put_frame(program, *out);
        *out = NULL;
    }
    return status;
}

trp_frame *trp_take_frame(trp_eager *eager, const trp_program *program, trp_error *error)
{
    trp_frame *frame;
    return take_fitting_frame(eager->engine, program, &frame, error) == TRP_OK ? frame : NULL;
}

/* ---- Finding a recipe ---- */

static void find_pattern(compilation *job)
{
    const trp_expression *calls = job->calls;
    const trp_wire *from = calls->wires;
    /* Whether a result is a view must not depend on what can be proven. */
    trp_pattern_begin(&job->pattern, job->form->may_view);
    for (size_t call = 0; call < calls->count; call++) {
        const trp_form *form = calls->forms[call];
        trp_pattern_add_bytes(&job->pattern, &form->prototype, sizeof(void *));
        for (size_t i = 0; i < form->input_count; i++, from++) {
            if (!trp_is_operand(&form->inputs[i]))
                continue;
            trp_pattern_add_bytes(&job->pattern, &(int16_t){(int16_t)from->source}, 2);
            trp_pattern_add_view(&job->pattern, from->offset, &form->inputs[i].layout);
        }
    }
    if (!job->form->source)
        trp_pattern_add_view(&job->pattern, 0, &job->form->outputs[0].layout);
}

static bool suits(trp_call_cache *cache, const trp_program *program)
{
    if (program->recipe->plan->guards.count == 0)
        return true;
    trp_frame *frame;
    trp_error error;
    if (take_fitting_frame(cache->engine, program, &frame, &error) != TRP_OK)
        trp_raise(&cache->region, error.status, "%s", error.message);
    if (frame)
        trp_put_frame(program, frame);
    return frame != NULL;
}

static trp_status compile(compilation *job, trp_error *error)
{
    trp_call_cache *cache = job->form->cache;
    if (job->pattern.is_exact)
        job->pattern.value_count = 0;
    trp_tensor sizes = as_tensor(job->pattern.values, job->pattern.value_count);
    trp_compile_request request = {.weights = &cache->weights,
                                   .cpu = job->form->cpu,
                                   .device = job->form->device,
                                   .example = (const trp_tensor *[]){&sizes},
                                   .build = build,
                                   .context = job};
    *job->recipe = (trp_recipe){0};
    return trp_compile(&request, &job->recipe->plan, &(trp_compile_outcome){0}, error);
}

static trp_recipe *new_recipe(compilation *job)
{
    trp_call_cache *cache = job->form->cache;
    trp_pattern *pattern = &job->pattern;
    trp_recipe *recipe = job->recipe = TRP_NEW(&cache->region, trp_recipe);
    trp_error error;
    trp_status status = compile(job, &error);
    /* With exact sizes an operator may manage, or else can name them in its refusal. */
    if (status != TRP_OK && status != TRP_ERR_NOMEM && !pattern->is_exact) {
        pattern->is_exact = true;
        status = compile(job, &error);
    }
    if (status != TRP_OK)
        trp_raise(&cache->region, status, "%s", error.message);
    recipe->next = cache->recipes;
    cache->recipes = recipe;
    if (!pattern->is_exact) {
        void **slot =
            trp_map_slot(&cache->region, &cache->patterns, pattern->key, pattern->key_size);
        recipe->older = *slot;
        *slot = recipe;
    }
    return recipe;
}

static void describe_outputs(trp_form *form, const trp_program *program)
{
    trp_recipe *recipe = program->recipe;
    form->is_late = recipe->is_late;
    for (size_t i = 0; i < program->size_count; i++)
        recipe->slots[recipe->variables[i]] = program->sizes[i];
    trp_shape_program_run(&recipe->sizes, recipe->slots);
    for (size_t i = 0; i < form->output_count && !form->is_late; i++) {
        trp_form_output *output = &form->outputs[i];
        const trp_recipe_output *known = &recipe->outputs[i];
        if (output->view_of >= 0)
            continue;
        trp_layout *layout = &output->layout;
        *layout = (trp_layout){known->dtype, known->rank};
        for (int axis = 0; axis < known->rank; axis++)
            layout->dims[axis] = recipe->slots[known->dims + axis];
        if (!trp_dense_bytes(layout->dtype, (size_t)layout->rank, layout->dims, &output->size))
            trp_raise(&form->cache->region, TRP_ERR_LIMIT, "the result is too large");
        trp_row_major_strides(layout->rank, layout->dims, layout->strides);
    }
}

trp_program *trp_make_program(const trp_expression *calls, trp_form *describes)
{
    compilation job;
    job.calls = calls;
    job.form = calls->forms[calls->count - 1];
    job.describes = describes;
    find_pattern(&job);

    trp_call_cache *cache = job.form->cache;
    const trp_pattern *pattern = &job.pattern;
    trp_program *program = TRP_NEW(&cache->region, trp_program);
    program->sizes = TRP_COPY(&cache->region, pattern->values, pattern->value_count);
    program->size_count = pattern->value_count;
    if (!pattern->is_exact)
        program->recipe = trp_map_get(&cache->patterns, pattern->key, pattern->key_size);
    for (int tries = 1; program->recipe && !suits(cache, program); tries++)
        program->recipe = tries < MOST_TRIES ? program->recipe->older : NULL;
    if (!program->recipe) {
        program->recipe = new_recipe(&job);
        program->size_count = pattern->value_count;
    }
    if (describes && describes->source)
        describe_outputs(describes, program);
    return program;
}

void trp_destroy_recipes(trp_call_cache *cache)
{
    for (trp_recipe *recipe = cache->recipes; recipe; recipe = recipe->next) {
        for (trp_frame *frame = recipe->idle, *next; frame; frame = next) {
            next = frame->next;
            trp_frame_destroy(frame);
        }
        trp_plan_destroy(recipe->plan);
    }
}
