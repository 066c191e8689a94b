#include "shader.h"

#include "device.h"
#include "scalar.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((2 * (TRP_MAX_OPERANDS + 1) + PLANNED_WORDS + MAX_NUMBERS) * 4 <= TABLE_RANGE,
               "the largest table must fit");

int64_t trp_vk_value_of(const trp_launch *launch, trp_vk_number number)
{
    if (number.kind == PAD)
        return launch->window.pads[number.axis];
    if (number.operand == AREA)
        return launch->area.dims[number.axis];
    const trp_operand *operand = &launch->operands[number.operand];
    return (number.kind == DIM ? operand->dims : operand->strides)[number.axis];
}

trp_vk_term trp_vk_format(const char *format, ...)
{
    trp_vk_term term;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(term.text, sizeof term.text, format, arguments);
    va_end(arguments);
    return term;
}

trp_vk_term trp_vk_term_for(trp_vk_shader *shader, trp_vk_number number)
{
    int64_t value = trp_vk_value_of(shader->launch, number);
    if (value != TRP_UNKNOWN)
        return trp_vk_format("%d", (int32_t)value);
    size_t slot = 0;
    while (slot < shader->number_count &&
           memcmp(&shader->numbers[slot], &number, sizeof number) != 0)
        slot++;
    shader->numbers[slot] = number;
    shader->number_count = MAX(shader->number_count, slot + 1);
    return trp_vk_format("PLANNED(%zu)", PLANNED_WORDS + slot);
}

void trp_vk_put(trp_vk_shader *shader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    shader->lacks_memory |= !RESERVE(shader->heap, shader->text, length + 1);
    if (shader->lacks_memory)
        return;
    va_start(arguments, format);
    (void)vsnprintf(shader->text.items + shader->text.count, length + 1, format, arguments);
    va_end(arguments);
    shader->text.count += length;
}

static void write_encoding(trp_vk_shader *shader, int operand, const trp_encoding *encoding)
{
    const trp_vk_type *type = trp_vk_type_of(encoding->parameters);
    trp_vk_put(shader, "#define CODES ADDRESS(%d)\n#define LOAD load%d\n", operand, operand);
    trp_vk_put(shader, "#define BITS %d\n#define BLOCK %d\n#define SCALES %lldul\n", encoding->bits,
               (int)encoding->block_size, (long long)encoding->scales_offset);
    trp_vk_put(shader, "#define PARAMETER_BITS %d\n#define AS_PARAMETER %s\n", 8 * type->size,
               type->size == 4 ? "uintBitsToFloat" : type->widen);
    if (encoding->has_zero_points)
        trp_vk_put(shader, "#define ZERO_POINT(at) parameter(%lldul, at)\n",
                   (long long)encoding->zero_points_offset);
    else
        trp_vk_put(shader, "#define ZERO_POINT(at) %d.0\n", encoding->zero_point);
    for (size_t i = 0; encoding->has_levels && i < COUNTOF(encoding->levels); i++) {
        uint32_t bits;
        memcpy(&bits, &encoding->levels[i], sizeof bits);
        trp_vk_put(shader, "%s0x%xu", i ? ", " : "#define LEVELS ", bits);
    }
    trp_vk_put(shader, "\n%s", trp_vk_encoded_glsl);
}

void trp_vk_write_preamble(trp_vk_shader *shader)
{
    const trp_launch *launch = shader->launch;
    trp_vk_put(shader, "#version 450\n#define GROUP_SIZE %d\n#define OPERANDS %d\n%s%s", GROUP_SIZE,
               launch->operand_count, trp_vk_common_glsl, trp_vk_math_glsl);
    for (int i = 0; i < launch->operand_count; i++) {
        const trp_vk_type *type = trp_vk_type_of(launch->operands[i].dtype);
        if (launch->operands[i].encoding)
            write_encoding(shader, i, launch->operands[i].encoding);
        else
            trp_vk_put(shader, "OPERAND(Cell%d, load%d, store%d, %d, %s, %s, %d, %s, %s)\n", i, i,
                       i, i, type->computed, type->stored, type->size, type->widen, type->narrow);
    }
}

void trp_vk_define_count(trp_vk_shader *shader, const char *name, int shape, trp_vk_axes axes)
{
    trp_vk_put(shader, "#define %s (1", name);
    for (int axis = 0; axes >> axis; axis++)
        if (axes >> axis & 1)
            trp_vk_put(shader, " * %s", NUMBER(shader, DIM, shape, axis));
    trp_vk_put(shader, ")\n");
}

/* A stride that depends on the inputs is the product of some size and a known one, so larger. */
static int innermost(const trp_operand *guide, trp_vk_axes axes)
{
    int best = 0;
    int64_t least = INT64_MAX;
    for (int axis = 0; axes >> axis; axis++) {
        int64_t stride = guide->strides[axis];
        stride = stride == TRP_UNKNOWN || stride == 0 ? INT64_MAX : llabs(stride);
        if (axes >> axis & 1 && stride <= least) {
            best = axis;
            least = stride;
        }
    }
    return best;
}

void trp_vk_put_coordinates(trp_vk_shader *shader, const char *point, int shape, trp_vk_axes axes,
                            int guide)
{
    trp_vk_put(shader, "rest = uint(%s);\n", point);
    while (axes) {
        int axis = innermost(&shader->launch->operands[guide], axes);
        axes &= ~(1u << axis);
        if (axes)
            trp_vk_put(shader, "int i%d = peel(%s);\n", axis, NUMBER(shader, DIM, shape, axis));
        else
            trp_vk_put(shader, "int i%d = int(rest);\n", axis);
    }
}

void trp_vk_put_position(trp_vk_shader *shader, int operand, trp_vk_axes axes)
{
    trp_vk_put(shader, "0");
    for (int axis = 0; axes >> axis; axis++)
        if (axes >> axis & 1 && shader->launch->operands[operand].strides[axis] != 0)
            trp_vk_put(shader, " + i%d * %s", axis, NUMBER(shader, STRIDE, operand, axis));
}

void trp_vk_begin_points(trp_vk_shader *shader, int shape, int guide)
{
    trp_vk_axes all = axes_between(0, shader->launch->operands[guide].rank);
    trp_vk_define_count(shader, "POINTS", shape, all);
    trp_vk_put(shader, "void work() {\nif (THREAD >= POINTS) return;\n");
    trp_vk_put_coordinates(shader, "THREAD", shape, all, guide);
}

void trp_vk_put_taps(trp_vk_shader *shader)
{
    const trp_window *window = &shader->launch->window;
    trp_vk_put(shader, "rest = uint(tap);\n");
    for (int axis = window->rank; axis-- > 0;)
        trp_vk_put(shader, "int w%d = peel(%d);\n", 2 + axis, (int)window->sizes[axis]);
}

void trp_vk_put_window(trp_vk_shader *shader)
{
    const trp_window *window = &shader->launch->window;
    trp_vk_put(shader, "bool inside = true;\n");
    for (int axis = window->rank; axis-- > 0;) {
        int own = 2 + axis;
        trp_vk_put(shader, "int x%d = i%d * %d + w%d * %d - (%s);\n", own, own,
                   (int)window->strides[axis], own, (int)window->dilations[axis],
                   NUMBER(shader, PAD, 0, axis));
        trp_vk_put(shader, "inside = inside && uint(x%d) < uint(%s);\n", own,
                   NUMBER(shader, DIM, 0, own));
    }
}
