/* From a call's text to a graph of one node, and the types that its operands are cast to. */
#include "actors/eager/eager.h"
#include "ops/table.h"
#include "tensor/promote.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define ALL UINT64_MAX

/* The inputs that must come to one type. */
static const struct {
    const char *op;
    uint64_t inputs;
} groups[] = {
    {"Add", ALL},
    {"Mul", ALL},
    {"Sub", ALL},
    {"Div", ALL},
    {"Max", ALL},
    {"Min", ALL},
    {"Where", 6},
    {"Clip", ALL},
    {"Pow", ALL},
    {"Mod", ALL},
    {"Sum", ALL},
    {"Mean", ALL},
    {"Equal", ALL},
    {"Less", ALL},
    {"LessOrEqual", ALL},
    {"Greater", ALL},
    {"GreaterOrEqual", ALL},
    {"BitwiseAnd", ALL},
    {"BitwiseOr", ALL},
    {"BitwiseXor", ALL},
    {"BitShift", ALL},
    {"PRelu", ALL},
    {"MatMul", ALL},
    {"Gemm", ALL},
    {"Einsum", ALL},
    {"Conv", ALL},
    {"ConvTranspose", ALL},
    {"Concat", ALL},
    {"LayerNormalization", ALL},
    {"RMSNormalization", ALL},
    {"Pad", 5},
    {"ScatterElements", 5},
    {"ScatterND", 5},
};

static const char *const views[] = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose",
                                    "Slice",   "Split",   "Expand",  "Identity",  NULL};
static const char *const casts[] = {"Cast", "CastLike", NULL};
/* These lose too much in 16 bits. */
static const char *const sensitive[] = {
    "Softmax",
    "LogSoftmax",
    "Exp",
    "Log",
    "Pow",
    "Softplus",
    "Sum",
    "Mean",
    "CumSum",
    "ReduceSum",
    "ReduceMean",
    "ReduceProd",
    "ReduceL1",
    "ReduceL2",
    "ReduceSumSquare",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "LayerNormalization",
    "RMSNormalization",
    "BatchNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "LpNormalization",
    NULL,
};

static bool names(const char *text, const char *op)
{
    while (*op && *text == *op)
        text++, op++;
    return !*op && (!*text || *text == ' ');
}

static bool is_among(const char *text, const char *const *ops)
{
    while (*ops && !names(text, *ops))
        ops++;
    return *ops != NULL;
}

static uint64_t group_of(const char *op)
{
    for (size_t i = 0; op && i < TRP_COUNTOF(groups); i++)
        if (names(op, groups[i].op))
            return groups[i].inputs;
    return op ? 0 : ALL;
}

bool trp_takes_any_scalar(const char *op, size_t input)
{
    /* A known exponent compiles to better code. */
    return group_of(op) >> input & 1 && !(op && input == 1 && names(op, "Pow"));
}

static bool is_in(const trp_op_family *family, const trp_op_def *row)
{
    return (uintptr_t)row - (uintptr_t)family->rows < family->count * sizeof *row;
}

bool trp_is_elementwise_op(const trp_form *form)
{
    const trp_operator *op = &form->source->graph.nodes.items[0].op;
    const trp_op_def *row = trp_find_op(op->domain, op->type);
    return is_in(&trp_math_ops, row) || is_in(&trp_activation_ops, row);
}

/* ---- Types ---- */

static trp_dtype scoped_type(const trp_eager_call *call, const trp_array *input)
{
    trp_dtype dtype = input->layout.dtype;
    if (input->kind == TRP_ARRAY_SCALAR)
        return dtype == TRP_F64 ? TRP_F32 : dtype;
    if (!call->precision || !trp_dtype_is_float(dtype) || is_among(call->op, views) ||
        is_among(call->op, casts))
        return dtype;
    return is_among(call->op, sensitive) ? TRP_F32 : call->precision;
}

static trp_dtype common_type(trp_region *region, const trp_eager_call *call, const trp_form *form,
                             uint64_t group)
{
    trp_dtype common = call->target ? call->target->dtype : TRP_NO_DTYPE;
    bool has_tensor = call->target != NULL;
    for (int scalars = 0; scalars < 2; scalars++) {
        for (size_t i = 0; i < form->input_count; i++) {
            const trp_array *input = call->inputs[i];
            if (!(group >> i & 1) || !input || (input->kind == TRP_ARRAY_SCALAR) != scalars)
                continue;
            trp_dtype own = form->inputs[i].scoped;
            trp_dtype both = !common                 ? own
                             : scalars && has_tensor ? trp_promote_with_scalar(common, own)
                                                     : trp_promote(common, own);
            if (!both)
                trp_raise(region, TRP_ERR_TYPE, "%s and %s have no common type; cast one of them",
                          trp_dtype_name(common), trp_dtype_name(own));
            common = both;
            has_tensor |= !scalars;
        }
    }
    return common;
}

static void choose_types(trp_region *region, const trp_eager_call *call, trp_form *form)
{
    for (size_t i = 0; i < form->input_count; i++)
        if (call->inputs[i])
            form->inputs[i].scoped = scoped_type(call, call->inputs[i]);
    uint64_t group = group_of(call->op);
    trp_dtype common = common_type(region, call, form, group);
    if (call->target && common != call->target->dtype)
        trp_raise(region, TRP_ERR_TYPE, "the target is %s and is never cast, but the value is %s",
                  trp_dtype_name(call->target->dtype), trp_dtype_name(form->inputs[0].scoped));
    for (size_t i = 0; i < form->input_count; i++)
        form->inputs[i].promoted = group >> i & 1 ? common : form->inputs[i].scoped;
}

/* ---- Text ---- */

static void free_locale(void *locale)
{
    freelocale(locale);
}

/* Integers if every item is one, else numbers if every item is one, else strings. */
static trp_attribute read_attribute(trp_region *region, char *text, locale_t c_locale)
{
    char *values = strchr(text, '=');
    if (!values || values == text)
        trp_raise(region, TRP_ERR_ARGUMENT, "expected NAME=VALUE, not '%s'", text);
    *values++ = '\0';
    /* Einsum's equation is one string, commas and all. */
    const char *separators = strcmp(text, "equation") == 0 ? "" : ",";
    size_t most = strlen(values) + 1, count = 0;
    const char **strings = TRP_NEW_ARRAY(region, const char *, most);
    int64_t *integers = TRP_NEW_ARRAY(region, int64_t, most);
    double *reals = TRP_NEW_ARRAY(region, double, most);
    bool are_integers = true, are_reals = true;
    for (char *item, *end; (item = strsep(&values, separators)); count++) {
        strings[count] = item;
        errno = 0;
        integers[count] = strtoll(item, &end, 10);
        are_integers &= end != item && !*end && errno == 0;
        reals[count] = strtod_l(item, &end, c_locale);
        are_reals &= end != item && !*end;
    }
    if (are_integers)
        return (trp_attribute){text, TRP_ATTRIBUTE_INTS, count, .ints = integers};
    if (are_reals)
        return (trp_attribute){text, TRP_ATTRIBUTE_FLOATS, count, .floats = reals};
    return (trp_attribute){text, TRP_ATTRIBUTE_STRINGS, count, .strings = strings};
}

static trp_operator read_operator(trp_region *region, const trp_eager_call *call)
{
    char *rest;
    char *name = strtok_r(trp_region_printf(region, "%s", call->op), " ", &rest);
    if (!name)
        trp_raise(region, TRP_ERR_ARGUMENT, "no operator is named");
    trp_operator op = {"", name, TRP_NEWEST_OPSET, .input_count = call->input_count,
                       .output_count = call->output_count};
    char *dot = strrchr(name, '.');
    if (dot) {
        *dot = '\0';
        op.domain = name;
        op.type = dot + 1;
        op.opset = 1;
    }
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", NULL);
    if (!c_locale)
        trp_raise(region, TRP_ERR_NOMEM, "out of memory");
    trp_region_defer(region, free_locale, c_locale);
    TRP_LIST(trp_attribute) attributes = {0};
    for (char *text; (text = strtok_r(NULL, " ", &rest));)
        TRP_PUSH(region, attributes, read_attribute(region, text, c_locale));
    /* A seed stands for a sequence of draws, and a call has nothing that lasts to count them in. */
    TRP_EACH (attribute, attributes)
        if (!*op.domain && strcmp(attribute->name, "seed") == 0)
            trp_raise(region, TRP_ERR_UNSUPPORTED, "an eager call takes no seed; use a model");
    op.attributes = attributes.items;
    op.attribute_count = attributes.count;
    return op;
}

static const trp_source *one_node(trp_region *region, const trp_eager_call *call)
{
    trp_source *source = TRP_NEW(region, trp_source);
    const char **inputs = TRP_NEW_ARRAY(region, const char *, call->input_count);
    const char **outputs = TRP_NEW_ARRAY(region, const char *, call->output_count);
    for (size_t i = 0; i < call->input_count; i++) {
        trp_declaration input = {trp_region_printf(region, "input %zu", i), {.rank = -1}};
        inputs[i] = call->inputs[i] ? input.name : "";
        TRP_PUSH(region, source->graph.inputs, input);
    }
    for (size_t i = 0; i < call->output_count; i++) {
        outputs[i] = trp_region_printf(region, "output %zu", i);
        TRP_PUSH(region, source->graph.outputs, (trp_declaration){outputs[i], {.rank = -1}});
    }
    trp_operator op = read_operator(region, call);
    TRP_PUSH(region, source->graph.nodes, (trp_op_node){op, op.type, inputs, outputs});
    return source;
}

void trp_read_signature(trp_region *region, const trp_eager_call *call, trp_form *form)
{
    if (call->op) {
        form->source = one_node(region, call);
        form->may_view = is_among(call->op, views);
    }
    choose_types(region, call, form);
}
