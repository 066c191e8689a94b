/* Prints docs/operators.md from the operator table. */
#include "ops/table.h"

#include <stdio.h>

static void print_types(uint32_t types)
{
    static const struct {
        uint32_t set;
        const char *name;
    } groups[] = {{TRP_ALL_TYPES, "all"},
                  {TRP_NUMBERS, "numbers"},
                  {TRP_FLOATS, "floats"},
                  {TRP_INTEGERS, "integers"},
                  {TRP_NARROW, "narrow types"},
                  {TRP_NARROW_FLOATS, "narrow floats"},
                  {TRP_NARROW_INTEGERS, "narrow integers"}};
    const char *separator = "";
    for (size_t i = 0; i < TRP_COUNTOF(groups); i++) {
        if ((types & groups[i].set) == groups[i].set) {
            printf("%s%s", separator, groups[i].name);
            types &= ~groups[i].set;
            separator = ", ";
        }
    }
    for (; types; types &= types - 1, separator = ", ")
        printf("%s%s", separator, trp_dtype_name((trp_dtype)__builtin_ctz(types)));
}

static void print_ignored(const trp_op_def *def)
{
    const char *separator = def->ignored ? ", " : "";
    if (def->ignored) {
        putchar('`');
        for (const char *letter = def->ignored; *letter; letter++)
            *letter == ' ' ? fputs("`, `", stdout) : putchar(*letter);
        putchar('`');
    }
    for (uint32_t inputs = def->ignored_inputs; inputs; inputs &= inputs - 1, separator = ", ")
        printf("%sinput %d", separator, __builtin_ctz(inputs));
}

static void print_family(const trp_op_family *family)
{
    printf("\n## %s\n\n| Operator | First opset | Types | Limits | May have no effect "
           "|\n|---|---|---|---|---|\n",
           family->title);
    for (const trp_op_def *def = family->rows; def < family->rows + family->count; def++) {
        printf("| %s%s%s | %d | ", def->domain ? def->domain : "", def->domain ? "." : "",
               def->name, def->since);
        print_types(def->types);
        printf(" | %s | ", def->limits ? def->limits : "");
        print_ignored(def);
        puts(" |");
    }
}

int main(void)
{
    size_t count = 0;
    for (const trp_op_family *const *family = trp_op_families; *family; family++)
        count += (*family)->count;
    printf(
        "<!-- Made from the operator table by `make operator-manual`. -->\n"
        "# Operators\n\n"
        "troupe runs these %zu [ONNX operators](https://onnx.ai/onnx/operators/), up to opset %d,\n"
        "and the functions that a model defines from them. Those in `com.microsoft` are what ONNX\n"
        "Runtime's optimiser and quantisers write. `troupe inspect MODEL` names every\n"
        "operator of a model that is missing here. A plugin can add more.\n\n"
        "\"Types\" are those of the first input. Floats are float16, bfloat16, float32 and "
        "float64;\n"
        "integers have 8 to 64 bits, signed or not; \"all\" adds bool. The\n"
        "[narrow types](models.md#narrow-types) are the smaller floats and integers.\n"
        "A tensor has at most %d axes. There are no complex numbers or sparse tensors.\n"
        "[Models](models.md#strings) has more on strings, sequences, optionals and maps.\n",
        count, TRP_NEWEST_OPSET, TRP_MAX_RANK);
    printf(
        "\nOf ONNX's own test cases, tests/ops/refused.txt lists each that fails, and why.\n"
        "They need an optimizer, Gradient or ImageDecoder; or expect one particular random draw,\n"
        "bfloat16 rounded after every step of Attention, or a DFT's rounding error in place of 0.\n"
        "One expects an AveragePool on which ONNX and ONNX Runtime disagree.\n");
    printf("\nAn attribute, input or output that troupe would not use refuses the model, by name. "
           "The\n"
           "last column lists those that are accepted where they cannot change the result. Where\n"
           "ONNX's text is unclear, troupe follows its test cases and then ONNX Runtime.\n");
    printf("\nA random operator draws anew in each run and loop trip. With a `seed`, each load of "
           "the\n"
           "model gives the same sequence of draws.\n\n"
           "On the CPU and Vulkan, a Conv, Gemm or MatMul multiplies bytes if both operands "
           "come from\n"
           "DequantizeLinear, the first with one scale and the second constant, with one scale or "
           "one\n"
           "for each output channel. Sums are exact: nothing saturates on any processor.\n");
    for (const trp_op_family *const *family = trp_op_families; *family; family++)
        print_family(*family);
    return 0;
}
