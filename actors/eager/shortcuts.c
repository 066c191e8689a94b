/* Repeating a tiny call or a view with no lock, so that threads on their own streams never meet.
 *
 * A stream keeps the forms that it has used twice, each with a frame. A shortcut reads only settled
 * stores and writes only new ones. It reports no error: the call then goes the long way. */
#include "actors/eager/eager.h"

#include <string.h>

static uint64_t stir(uint64_t state, uint64_t word)
{
    return (state << 5 | state >> 59) + word;
}

static trp_shortcut *place_of(trp_stream *stream, const trp_eager_call *call)
{
    uint64_t state = 0;
    for (const char *letter = call->op; *letter; letter++)
        state = stir(state, (unsigned char)*letter);
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_array *input = call->inputs[i];
        if (!input)
            continue;
        state = stir(state, input->layout.dtype);
        for (int axis = 0; axis < input->layout.rank; axis++)
            state = stir(state, (uint64_t)input->layout.dims[axis]);
        for (int64_t j = 0; input->kind == TRP_ARRAY_LIST && j < input->layout.dims[0]; j++)
            state = stir(state, (uint64_t)((const int64_t *)input->ref.store->data)[j]);
    }
    return &stream->shortcuts[state * 0x9e3779b97f4a7c15u >> (64 - TRP_SHORTCUT_BITS)];
}

static bool is_input(const trp_stream *stream, const trp_array *array, const trp_form_input *input)
{
    if (!array || input->kind == TRP_INPUT_ABSENT)
        return !array && input->kind == TRP_INPUT_ABSENT;
    if (array->eager != stream->eager || array->layout.dtype != input->given ||
        (array->kind == TRP_ARRAY_TENSOR) != (input->kind == TRP_INPUT_TENSOR))
        return false;
    if (input->kind == TRP_INPUT_SCALAR)
        return array->kind == TRP_ARRAY_SCALAR;
    return trp_same_layout(&array->layout, &input->layout) &&
           (!input->constant ||
            memcmp(array->ref.store->data, input->constant, array->ref.store->size) == 0);
}

/* A few letters cost less than a call to strcmp. */
static bool same_text(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

static bool is_call(const trp_stream *stream, const trp_eager_call *call, const trp_form *form)
{
    if (form->input_count != call->input_count || form->output_count != call->output_count ||
        form->precision != call->precision || !same_text(form->op, call->op))
        return false;
    for (size_t i = 0; i < call->input_count; i++)
        if (!is_input(stream, call->inputs[i], &form->inputs[i]))
            return false;
    return true;
}

/* The addresses of a plan's inputs. */
typedef struct operands {
    size_t count;
    const trp_tensor *list[TRP_MAX_SHORTCUT_OPERANDS];
    trp_tensor tensors[TRP_MAX_SHORTCUT_OPERANDS];
    int64_t scalars[TRP_MAX_SHORTCUT_OPERANDS];
} operands;

static void add_operand(operands *found, void *data)
{
    found->list[found->count] = &found->tensors[found->count];
    found->tensors[found->count++].data = data;
}

static bool find_inputs(const trp_eager_call *call, const trp_form *form, operands *found)
{
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_form_input *input = &form->inputs[i];
        const trp_array *array = call->inputs[i];
        if (input->kind == TRP_INPUT_TENSOR) {
            if (form->only_views)
                continue;
            if (!trp_is_settled(array->ref.store))
                return false;
            add_operand(found,
                        array->ref.store->data + trp_bind_input(input, array->ref).byte_offset);
        } else if (array && array->kind == TRP_ARRAY_SCALAR) {
            if (trp_convert_scalar(array, input->promoted, &found->scalars[i], NULL) != TRP_OK)
                return false;
            if (input->kind == TRP_INPUT_SCALAR)
                add_operand(found, &found->scalars[i]);
        }
    }
    return true;
}

static bool launch(trp_stream *stream, const trp_shortcut *shortcut, operands *found,
                   trp_array **outputs)
{
    const trp_form *form = shortcut->form;
    for (size_t i = 0; i < form->output_count; i++) {
        trp_store *store = outputs[i]->ref.store;
        if (form->outputs[i].view_of >= 0)
            continue;
        if (!trp_allocate_store(stream->eager, stream, store))
            return false;
        trp_set_settled(store, true);
        add_operand(found, store->data);
    }
    return trp_frame_run_here(shortcut->frame, &(trp_run){found->list}) == TRP_OK;
}

bool trp_take_shortcut(trp_stream *stream, const trp_eager_call *call, trp_array **outputs)
{
    if (!call->op || !call->inputs || call->input_count > TRP_MAX_SHORTCUT_OPERANDS)
        return false;
    const trp_shortcut *shortcut = place_of(stream, call);
    const trp_form *form = shortcut->form;
    operands found;
    found.count = 0;
    /* Two arrays may wrap the same memory, so work that is queued comes first. */
    if (!form || !is_call(stream, call, form) ||
        (!form->only_views && atomic_load_explicit(&stream->task_count, memory_order_acquire)) ||
        !find_inputs(call, form, &found))
        return false;
    trp_ref viewed = form->may_view ? call->inputs[0]->ref : (trp_ref){0};
    if (!trp_make_results(stream, form, viewed, outputs))
        return false;
    if (form->only_views || launch(stream, shortcut, &found, outputs))
        return true;
    for (size_t i = 0; i < form->output_count; i++)
        trp_drop_array(stream, outputs[i]);
    return false;
}

static void forget(trp_shortcut *shortcut)
{
    if (shortcut->frame)
        trp_put_frame(shortcut->form->program, shortcut->frame);
    *shortcut = (trp_shortcut){0};
}

void trp_forget_shortcuts(trp_stream *stream)
{
    for (size_t i = 0; i < TRP_COUNTOF(stream->shortcuts); i++)
        forget(&stream->shortcuts[i]);
    trp_drop_cache(stream->cache);
    stream->cache = NULL;
}

void trp_note_shortcut(trp_stream *stream, const trp_eager_call *call, const trp_form *form)
{
    if (!call->op || call->input_count == 0 || !(form->is_tiny || form->only_views) ||
        call->input_count + call->output_count > TRP_MAX_SHORTCUT_OPERANDS)
        return;
    if (stream->cache != form->cache) {
        trp_forget_shortcuts(stream);
        stream->cache = form->cache;
        stream->cache->references++;
    }
    trp_shortcut *shortcut = place_of(stream, call);
    if (shortcut->form == form)
        return;
    forget(shortcut);
    if (form->only_views || (shortcut->frame = trp_take_frame(stream->eager, form->program, NULL)))
        shortcut->form = form;
}
