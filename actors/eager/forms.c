/* The cache of forms, keyed by all that a call's plan depends on. */
#include "actors/eager/eager.h"

#include <string.h>

#define MAX_CACHED 2048
#define MAX_TEXT 512

typedef struct call_key {
    size_t count;
    int64_t words[4 + MAX_TEXT / 8 + (TRP_MAX_CALL_OPERANDS + 1) * (2 + 2 * TRP_MAX_RANK)];
} call_key;

static int input_kind(const trp_eager_call *call, size_t i)
{
    const trp_array *input = call->inputs[i];
    if (!input)
        return TRP_INPUT_ABSENT;
    if (input->kind == TRP_ARRAY_TENSOR)
        return TRP_INPUT_TENSOR;
    bool varies = input->kind == TRP_ARRAY_SCALAR && trp_takes_any_scalar(call->op, i);
    return varies ? TRP_INPUT_SCALAR : TRP_INPUT_CONSTANT;
}

static void add_layout(call_key *key, int kind, const trp_layout *layout, bool with_sizes)
{
    key->words[key->count++] = kind << 16 | layout->dtype << 8 | layout->rank;
    for (int axis = 0; with_sizes && axis < layout->rank; axis++) {
        key->words[key->count++] = layout->dims[axis];
        key->words[key->count++] = layout->strides[axis];
    }
}

static void add_bytes(call_key *key, const void *bytes, size_t size)
{
    key->words[key->count + size / 8] = 0;
    memcpy(&key->words[key->count], bytes, size);
    key->count += size / 8 + 1;
}

static void make_key(const trp_stream *stream, const trp_eager_call *call, bool with_sizes,
                     call_key *key)
{
    size_t text_size = call->op ? strlen(call->op) : 0;
    key->words[0] = (intptr_t)stream->device;
    key->words[1] = (int64_t)(text_size << 24 | call->input_count << 16 | call->output_count << 8 |
                              call->precision);
    key->count = 2;
    if (call->op)
        add_bytes(key, call->op, text_size);
    else
        add_layout(key, TRP_INPUT_TENSOR, call->target, with_sizes);
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_array *input = call->inputs[i];
        int kind = input_kind(call, i);
        add_layout(key, kind, input ? &input->layout : &stream->eager->no_memory.layout,
                   with_sizes || kind == TRP_INPUT_CONSTANT);
        if (kind == TRP_INPUT_CONSTANT)
            add_bytes(key, input->ref.store->data, input->ref.store->size);
    }
}

void trp_drop_cache(trp_call_cache *cache)
{
    if (!cache || --cache->references > 0)
        return;
    trp_destroy_recipes(cache);
    const trp_allocator *heap = cache->region.heap;
    trp_weights_release(&cache->weights);
    trp_region_release(&cache->region);
    trp_free(heap, cache);
}

static bool renew_cache(trp_eager *eager)
{
    const trp_allocator *heap = eager->engine->heap;
    trp_call_cache *cache = trp_calloc(heap, 1, sizeof *cache);
    if (!cache)
        return false;
    *cache = (trp_call_cache){
        1, {heap}, {.region = {heap}, .pool = &eager->engine->pool}, eager->engine};
    trp_drop_cache(eager->cache);
    eager->cache = cache;
    return true;
}

typedef struct new_form {
    trp_stream *stream;
    const trp_eager_call *call;
    const call_key *key;
    trp_form *form;
} new_form;

static void describe_input(trp_region *region, const trp_array *array, trp_form_input *input)
{
    if (input->kind == TRP_INPUT_CONSTANT)
        input->constant =
            trp_region_copy(region, array->ref.store->data, array->ref.store->size, 1);
    input->given = array->layout.dtype;
    /* A scalar is converted on the host, in one step. */
    if (array->kind == TRP_ARRAY_SCALAR)
        input->scoped = input->promoted;
}

static void set_layout(const trp_array *array, trp_form_input *input)
{
    input->layout = array->layout;
    input->lowest =
        trp_reach_of(array->layout.rank, array->layout.dims, array->layout.strides).lowest;
    if (input->kind == TRP_INPUT_SCALAR)
        input->layout.dtype = input->promoted;
}

/* A form with all that does not depend on sizes. */
static trp_form *start_form(trp_stream *stream, const trp_eager_call *call)
{
    trp_call_cache *cache = stream->eager->cache;
    trp_region *region = &cache->region;
    call_key key;
    make_key(stream, call, false, &key);
    size_t key_size = key.count * sizeof(int64_t);
    const trp_form *prototype = trp_map_get(&cache->prototypes, key.words, key_size);
    trp_form *form = TRP_NEW(region, trp_form);
    *form = (trp_form){cache,
                       stream->cpu,
                       stream->device,
                       prototype ? prototype : form,
                       .precision = call->precision,
                       .input_count = call->input_count,
                       .output_count = call->output_count};
    form->outputs = TRP_NEW_ARRAY(region, trp_form_output, call->output_count);
    if (prototype) {
        form->op = prototype->op;
        form->source = prototype->source;
        form->may_view = prototype->may_view;
        form->inputs = TRP_COPY(region, prototype->inputs, call->input_count);
        return form;
    }
    form->inputs = TRP_NEW_ARRAY(region, trp_form_input, call->input_count);
    form->op = call->op ? trp_region_printf(region, "%s", call->op) : NULL;
    trp_read_signature(region, call, form);
    for (size_t i = 0; i < call->input_count; i++) {
        form->inputs[i].kind = input_kind(call, i);
        if (call->inputs[i])
            describe_input(region, call->inputs[i], &form->inputs[i]);
    }
    *trp_map_slot(region, &cache->prototypes, key.words, key_size) = form;
    return form;
}

static void make_form(void *context)
{
    new_form *job = context;
    const trp_eager_call *call = job->call;
    trp_call_cache *cache = job->stream->eager->cache;
    cache->size++;
    trp_form *form = job->form = start_form(job->stream, call);
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i])
            set_layout(call->inputs[i], &form->inputs[i]);
    if (call->target)
        form->outputs[0].layout = *call->target;

    trp_plan_form(form);
    *trp_map_slot(&cache->region, &cache->forms, job->key->words,
                  job->key->count * sizeof(int64_t)) = form;
}

trp_status trp_find_form(trp_stream *stream, const trp_eager_call *call, const trp_form **out,
                         trp_error *error)
{
    trp_eager *eager = stream->eager;
    if (call->op && strlen(call->op) >= MAX_TEXT)
        return trp_fail(error, TRP_ERR_LIMIT, "an operator's text must be under %d bytes",
                        MAX_TEXT);
    call_key key;
    make_key(stream, call, true, &key);
    if (eager->cache && eager->cache->size < MAX_CACHED) {
        if ((*out = trp_map_get(&eager->cache->forms, key.words, key.count * sizeof(int64_t)))) {
            trp_note_shortcut(stream, call, *out);
            return TRP_OK;
        }
    } else if (!renew_cache(eager)) {
        return trp_fail_nomem(error);
    }
    new_form job = {stream, call, &key};
    trp_status status = trp_region_try(&eager->cache->region, make_form, &job, error);
    *out = job.form;
    /* The compiler names the operator in the errors that it finds. */
    if (status != TRP_OK && error && strncmp(error->message, "node '", 6) != 0)
        trp_add_context(error, status, "%s", call->op ? call->op : "assign");
    return status;
}
