/* From a call's text to a graph of one node, and the types that its operands are cast to. */
#include "actors/eager/op.h"
#include "ops/table.h"
#include "tensor/promote.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

/* Lists of operators, with a space after each. All the inputs of these come to one type. */
static const char promoting_ops[] =
    "Add Mul Sub Div Max Min Clip Pow Mod Sum Mean Equal Less LessOrEqual Greater "
    "GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor BitShift PRelu MatMul Gemm Einsum Conv "
    "ConvTranspose Concat LayerNormalization RMSNormalization ";
static const char view_ops[] =
    "Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Expand Identity ";
/* These lose too much in 16 bits. */
static const char sensitive_ops[] =
    "Softmax LogSoftmax Exp Log Pow Softplus Sum Mean CumSum ReduceSum ReduceMean ReduceProd "
    "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp LayerNormalization "
    "RMSNormalization BatchNormalization GroupNormalization InstanceNormalization "
    "LpNormalization ";

static bool calls_one_of(const trp_eager_call *call, const char *ops)
{
    size_t size = strcspn(call->text, " ");
    for (; *ops; ops = strchr(ops, ' ') + 1)
        if (*ops == *call->text && strncmp(ops, call->text, size) == 0 && ops[size] == ' ')
            return true;
    return false;
}

/* A bit for each input that is promoted to the common type. */
static uint64_t promoted_inputs(const trp_eager_call *call)
{
    if (call->target || calls_one_of(call, promoting_ops))
        return UINT64_MAX;
    if (calls_one_of(call, "Where "))
        return 1 << 1 | 1 << 2;
    return calls_one_of(call, "Pad ScatterElements ScatterND ") ? 1 << 0 | 1 << 2 : 0;
}

bool trp_takes_any_scalar(const trp_eager_call *call, size_t input)
{
    /* A known exponent compiles to better code. */
    return promoted_inputs(call) >> input & 1 && !(input == 1 && calls_one_of(call, "Pow "));
}

bool trp_may_give_views(const trp_eager_call *call)
{
    return calls_one_of(call, view_ops);
}

static bool is_in_family(const trp_op_family *family, const trp_op_def *row)
{
    return (uintptr_t)row - (uintptr_t)family->rows < family->count * sizeof *row;
}

bool trp_is_elementwise_node(const trp_source *source)
{
    const trp_operator *op = &source->graph.nodes.items[0].op;
    const trp_op_def *row = trp_find_op(op->domain, op->type);
    return is_in_family(&trp_math_ops, row) || is_in_family(&trp_activation_ops, row);
}

/* ---- Types ---- */

static trp_dtype scoped_type(const trp_eager_call *call, const trp_array *input)
{
    trp_dtype dtype = input->layout.dtype;
    if (input->kind == TRP_ARRAY_SCALAR)
        return dtype == TRP_F64 ? TRP_F32 : dtype;
    if (!call->precision || !trp_dtype_is_float(dtype) || calls_one_of(call, view_ops) ||
        calls_one_of(call, "Cast CastLike "))
        return dtype;
    return calls_one_of(call, sensitive_ops) ? TRP_F32 : call->precision;
}

static trp_dtype common_type(trp_region *region, const trp_eager_call *call, const trp_sized_op *op,
                             uint64_t group)
{
    trp_dtype common = call->target ? call->target->dtype : TRP_NO_DTYPE;
    bool has_tensor = call->target != NULL;
    for (int scalars = 0; scalars < 2; scalars++) {
        for (size_t i = 0; i < op->input_count; i++) {
            const trp_array *input = call->inputs[i];
            if (!(group >> i & 1) || !input || (input->kind == TRP_ARRAY_SCALAR) != scalars)
                continue;
            trp_dtype own = op->inputs[i].scoped;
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

void trp_choose_types(trp_region *region, const trp_eager_call *call, trp_sized_op *op)
{
    for (size_t i = 0; i < op->input_count; i++)
        if (call->inputs[i])
            op->inputs[i].scoped = scoped_type(call, call->inputs[i]);
    uint64_t group = promoted_inputs(call);
    trp_dtype common = common_type(region, call, op, group);
    if (call->target && common != call->target->dtype)
        trp_raise(region, TRP_ERR_TYPE, "the target is %s and is never cast, but the value is %s",
                  trp_dtype_name(call->target->dtype), trp_dtype_name(op->inputs[0].scoped));
    for (size_t i = 0; i < op->input_count; i++)
        op->inputs[i].promoted = group >> i & 1 ? common : op->inputs[i].scoped;
}

/* ---- Text ---- */

static void free_locale(void *locale)
{
    freelocale(locale);
}

/* Integers if every item is one, else numbers if every item is one, else strings. */
static trp_attribute parse_attribute(trp_region *region, char *text, locale_t c_locale)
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

static trp_operator parse_operator(trp_region *region, const trp_sized_op *sized)
{
    char *rest;
    char *name = strtok_r(trp_region_printf(region, "%s", sized->text), " ", &rest);
    if (!name)
        trp_raise(region, TRP_ERR_ARGUMENT, "no operator is named");
    trp_operator op = {"", name, TRP_NEWEST_OPSET, .input_count = sized->input_count,
                       .output_count = sized->output_count};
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
    for (char *text; (text = strtok_r(NULL, " ", &rest));) {
        const trp_attribute attribute = parse_attribute(region, text, c_locale);
        TRP_EACH (earlier, attributes)
            if (strcmp(earlier->name, attribute.name) == 0)
                trp_raise(region, TRP_ERR_ARGUMENT, "attribute '%s' is given twice", earlier->name);
        TRP_PUSH(region, attributes, attribute);
    }
    /* A seed fixes a sequence of draws, but no state lasts from one call to the next. */
    TRP_EACH (attribute, attributes)
        if (!*op.domain && strcmp(attribute->name, "seed") == 0)
            trp_raise(region, TRP_ERR_UNSUPPORTED, "an eager call takes no seed; use a model");
    op.attributes = attributes.items;
    op.attribute_count = attributes.count;
    return op;
}

const trp_source *trp_parse_op(trp_region *region, const trp_sized_op *sized)
{
    trp_source *source = TRP_NEW(region, trp_source);
    const char **inputs = TRP_NEW_ARRAY(region, const char *, sized->input_count);
    const char **outputs = TRP_NEW_ARRAY(region, const char *, sized->output_count);
    for (size_t i = 0; i < sized->input_count; i++) {
        trp_port input = {trp_region_printf(region, "input %zu", i), .rank = -1};
        inputs[i] = sized->inputs[i].kind != TRP_INPUT_ABSENT ? input.name : "";
        TRP_PUSH(region, source->graph.inputs, input);
    }
    for (size_t i = 0; i < sized->output_count; i++) {
        outputs[i] = trp_region_printf(region, "output %zu", i);
        TRP_PUSH(region, source->graph.outputs, (trp_port){outputs[i], .rank = -1});
    }
    trp_operator op = parse_operator(region, sized);
    TRP_PUSH(region, source->graph.nodes, (trp_op_node){op, op.type, inputs, outputs});
    return source;
}
