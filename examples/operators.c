/* Adds two operators from the application's own code, and runs a graph that uses them.
 *
 *     operators [DEVICES]      such as myops,vulkan
 */
#include <stdio.h>
#include <stdlib.h>
#include <troupe/extend.h>
#include <troupe/model.h>

static const char graph[] =
    "{\"troupe\": 1, \"outputs\": [\"y\"],"
    " \"inputs\": [{\"name\": \"x\", \"type\": \"float32\", \"shape\": [\"n\"]}], \"nodes\": ["
    " {\"op\": \"Neg\", \"inputs\": [\"x\"], \"outputs\": [\"a\"]},"
    " {\"op\": \"PairSums\", \"domain\": \"my\", \"inputs\": [\"a\"], \"outputs\": [\"b\"]},"
    " {\"op\": \"Positives\", \"domain\": \"my\", \"inputs\": [\"b\"], \"outputs\": [\"c\"]},"
    " {\"op\": \"Mul\", \"inputs\": [\"c\", \"c\"], \"outputs\": [\"y\"]}]}";

static float *floats(trp_buffer buffer)
{
    return (float *)((char *)buffer.handle + buffer.offset);
}

static bool maps_a_vector(const trp_operator *op, const trp_operand *inputs)
{
    return op->input_count == 1 && op->output_count == 1 && inputs[0].dtype == TRP_F32 &&
           inputs[0].rank == 1;
}

/* ---- PairSums: the output's size follows from the input's ---- */

static bool describe_pairs(void *context, const trp_operator *op, const trp_operand *inputs,
                           trp_custom_output *outputs)
{
    (void)context;
    if (!maps_a_vector(op, inputs))
        return false;
    /* Half of axis 0 of input 0. */
    outputs[0] = (trp_custom_output){.dtype = TRP_F32, .rank = 1, .dims = {0}, .from_input = {0}};
    outputs[0].formulas[0] = (trp_size_formula){.multiplier = 1, .divisor = 2};
    return true;
}

static trp_status add_pairs(void *context, const trp_operator *op, const trp_operand *operands,
                            const trp_buffer *buffers, trp_error *error)
{
    (void)context, (void)op;
    if (operands[0].dims[0] % 2 != 0) {
        (void)snprintf(error->message, sizeof error->message, "the length must be even");
        return TRP_ERR_SHAPE;
    }
    for (int64_t i = 0; i < operands[1].dims[0]; i++)
        floats(buffers[1])[i] = floats(buffers[0])[2 * i] + floats(buffers[0])[2 * i + 1];
    return TRP_OK;
}

/* ---- Positives: the data decides it ---- */

static bool describe_positives(void *context, const trp_operator *op, const trp_operand *inputs,
                               trp_custom_output *outputs)
{
    (void)context;
    if (!maps_a_vector(op, inputs))
        return false;
    outputs[0] = (trp_custom_output){.dtype = TRP_F32, .rank = 1, .dims = {TRP_UNKNOWN}};
    return true;
}

static trp_status count_positives(void *context, const trp_operator *op, const trp_operand *inputs,
                                  const trp_buffer *buffers, int64_t *out_sizes, trp_error *error)
{
    (void)context, (void)op, (void)error;
    out_sizes[0] = 0;
    for (int64_t i = 0; i < inputs[0].dims[0]; i++)
        out_sizes[0] += floats(buffers[0])[i] > 0;
    return TRP_OK;
}

static trp_status keep_positives(void *context, const trp_operator *op, const trp_operand *operands,
                                 const trp_buffer *buffers, trp_error *error)
{
    (void)context, (void)op, (void)error;
    for (int64_t i = 0, kept = 0; i < operands[0].dims[0]; i++)
        if (floats(buffers[0])[i] > 0)
            floats(buffers[1])[kept++] = floats(buffers[0])[i];
    return TRP_OK;
}

static const trp_custom_operator operators[] = {
    {sizeof(trp_custom_operator), "my", "PairSums", NULL, describe_pairs, NULL, add_pairs},
    {sizeof(trp_custom_operator), "my", "Positives", NULL, describe_positives, count_positives,
     keep_positives},
};

int main(int argc, char **argv)
{
    trp_error error;
    trp_runtime *runtime = NULL;
    trp_model *model = NULL;
    trp_tensor *x = NULL, *y = NULL;
    trp_model_options options = {.size = sizeof options, .device = argc > 1 ? argv[1] : "myops"};
    float data[] = {-1, -2, 3, 4, 1, -6, 0, 0};
    bool failed =
        trp_runtime_create(NULL, &runtime, &error) ||
        trp_runtime_add_operator(runtime, "myops", &operators[0], &error) ||
        trp_runtime_add_operator(runtime, "myops", &operators[1], &error) ||
        trp_model_load_memory(runtime, graph, sizeof graph - 1, &options, &model, &error) ||
        trp_tensor_wrap(runtime, TRP_F32, 1, (int64_t[]){8}, data, &x, &error) ||
        trp_model_run(model, &(trp_input){"x", x}, 1, &y, 1, &error);
    if (failed)
        (void)fprintf(stderr, "%s\n", error.message);
    for (size_t i = 0; !failed && i < trp_tensor_count(y); i++)
        printf("%g\n", ((const float *)trp_tensor_data(y))[i]);
    trp_tensor_release(x);
    trp_tensor_release(y);
    trp_model_release(model);
    trp_runtime_destroy(runtime);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
