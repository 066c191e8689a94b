/* Gathers and scatters. Operand 0 is the table, 1 the elements, and the rest are indices.
 *
 * Two of a scatter's elements can meet only if they differ just along axes where the table repeats.
 * Those form a sequence, whose order must be kept. A thread walks each sequence, a stretch in each
 * phase. A long sequence of stores instead takes a thread for each element: they find the last
 * for each place, in the workspace, and only that one stores. */
#include "kernel.h"
#include "scalar.h"

#include <stdlib.h>

#define SHORT_SEQUENCE 64
/* A card walks a few long sequences more slowly than the CPU does, even with the copies. */
#define FEW_SEQUENCES 32
#define LONG_SEQUENCE 4096

static trp_vk_axes element_axes(const trp_launch *launch)
{
    return axes_between(0, launch->operands[1].rank);
}

static int64_t count_along(const trp_launch *launch, trp_vk_axes axes)
{
    return trp_vk_count(launch->operands[1].dims, axes);
}

/* Declares the element's position, `own`, and `at`, its place in the table. */
static void put_places(trp_vk_shader *shader)
{
    const trp_launch *launch = shader->launch;
    trp_vk_put(shader, "int own = ");
    trp_vk_put_position(shader, 1, element_axes(launch));
    trp_vk_put(shader, ", at = ");
    trp_vk_put_position(shader, 0, element_axes(launch));
    trp_vk_put(shader, ";\n");
    for (int index = 2; index < launch->operand_count; index++) {
        int axis = launch->operands[1].rank + index - 2;
        trp_vk_put(shader, "if (!step_along(at, load%d(", index);
        trp_vk_put_position(shader, index, element_axes(launch));
        trp_vk_put(shader, "), %s, ", NUMBER(shader, DIM, 0, axis));
        trp_vk_put(shader, "%s)) return;\n", NUMBER(shader, STRIDE, 0, axis));
    }
}

static bool supports_gather(const trp_launch *launch)
{
    return launch->operand_count > 2;
}

static void write_gather(trp_vk_shader *shader)
{
    trp_vk_begin_points(shader, 1, 1);
    put_places(shader);
    trp_vk_put(shader, "store1(own, load0(at));\n}\n");
}

static trp_vk_plan plan_gather(const trp_launch *launch, int64_t variant,
                               const trp_vk_options *limits)
{
    (void)variant, (void)limits;
    return trp_vk_plan_points(count_along(launch, element_axes(launch)), launch->operand_count);
}

const trp_vk_family trp_vk_gathers = {supports_gather, write_gather, plan_gather};

static trp_vk_axes sequence_axes(const trp_launch *launch)
{
    trp_vk_axes axes = 0;
    for (int axis = 0; axis < launch->operands[1].rank; axis++)
        axes |= (trp_vk_axes)(launch->operands[0].strides[axis] == 0) << axis;
    return axes;
}

static bool supports_scatter(const trp_launch *launch)
{
    trp_vk_axes along = sequence_axes(launch);
    if (launch->combine == TRP_OP_STORE)
        return true;
    /* As unsigned numbers, unknown sizes are large. */
    return trp_vk_has_instruction(&(trp_instruction){launch->combine, launch->operands[0].dtype}) &&
           ((uint64_t)count_along(launch, along) <= LONG_SEQUENCE ||
            (uint64_t)count_along(launch, element_axes(launch) & ~along) >= FEW_SEQUENCES);
}

/* The positions along `axes` for a number that counts in row-major order. */
static void put_in_order(trp_vk_shader *shader, const char *number, trp_vk_axes axes)
{
    trp_vk_put(shader, "rest = uint(%s);\n", number);
    for (int axis = shader->launch->operands[1].rank; axis-- > 0;)
        if (axes >> axis & 1)
            trp_vk_put(shader, "int i%d = peel(%s);\n", axis, NUMBER(shader, DIM, 1, axis));
}

static void write_walks(trp_vk_shader *shader, trp_vk_axes along)
{
    const trp_launch *launch = shader->launch;
    trp_vk_define_count(shader, "SEQUENCES", 1, element_axes(launch) & ~along);
    trp_vk_define_count(shader, "LENGTH", 1, along);
    trp_vk_put(shader, "#define STRETCH PLANNED(0)\n"
                       "void work() {\nif (THREAD >= SEQUENCES) return;\n");
    trp_vk_put_coordinates(shader, "THREAD", 1, element_axes(launch) & ~along, 0);
    trp_vk_put(shader, "for (int n = phase * STRETCH; n < min((phase + 1) * STRETCH, LENGTH); "
                       "n++) {\n");
    put_in_order(shader, "n", along);
    put_places(shader);
    trp_vk_put(shader, "store0(at, ");
    if (launch->combine == TRP_OP_STORE)
        trp_vk_put(shader, "load1(own)");
    else
        trp_vk_put_binary(shader, launch->combine, launch->operands[0].dtype, "load0(at)",
                          "load1(own)");
    trp_vk_put(shader, ");\n}\n}\n");
}

/* Only the places that are stored to are cleared, so the time does not grow with the table. */
static void write_last_stores(trp_vk_shader *shader)
{
    trp_vk_axes all = element_axes(shader->launch);
    trp_vk_define_count(shader, "POINTS", 1, all);
    trp_vk_put(shader, "CELL(Last, int, 4)\n"
                       "#define LAST ELEMENT(Last, WORKSPACE, at - PLANNED(0), 4)\n"
                       "void work() {\nif (THREAD >= POINTS) return;\n");
    put_in_order(shader, "THREAD", all);
    put_places(shader);
    trp_vk_put(shader, "if (phase == 0) atomicExchange(LAST, 0);\n"
                       "else if (phase == 1) atomicMax(LAST, THREAD);\n"
                       "else if (LAST == THREAD) store0(at, load1(own));\n}\n");
}

static void write_scatter(trp_vk_shader *shader)
{
    trp_vk_axes along = sequence_axes(shader->launch);
    shader->variant = along;
    shader->wants_second = shader->launch->combine == TRP_OP_STORE &&
                           (uint64_t)count_along(shader->launch, along) > SHORT_SEQUENCE;
    if (shader->is_second)
        write_last_stores(shader);
    else
        write_walks(shader, along);
}

static trp_vk_plan plan_last_stores(const trp_launch *launch)
{
    const trp_operand *table = &launch->operands[0];
    int64_t lowest = 0, span = 1;
    for (int axis = 0; axis < table->rank; axis++) {
        int64_t distance = MAX(table->dims[axis] - 1, 0) * table->strides[axis];
        lowest += MIN(distance, 0);
        span += llabs(distance);
    }
    trp_vk_plan plan = plan_gather(launch, 0, NULL);
    plan.phases = 3;
    plan.workspace = span * (int64_t)sizeof(int32_t);
    plan.words[0] = (int32_t)lowest;
    plan.takes_second = true;
    return plan;
}

static trp_vk_plan plan_scatter(const trp_launch *launch, int64_t variant,
                                const trp_vk_options *limits)
{
    trp_vk_axes along = (trp_vk_axes)variant;
    int64_t length = count_along(launch, along), stretch = MIN(length, limits->max_trips);
    if (launch->combine == TRP_OP_STORE && length > SHORT_SEQUENCE)
        return plan_last_stores(launch);
    trp_vk_plan plan = trp_vk_plan_points(count_along(launch, element_axes(launch) & ~along),
                                          (double)(stretch * launch->operand_count));
    plan.phases = (uint32_t)ceil_div(length, limits->max_trips);
    plan.words[0] = (int32_t)stretch;
    return plan;
}

const trp_vk_family trp_vk_scatters = {supports_scatter, write_scatter, plan_scatter};
