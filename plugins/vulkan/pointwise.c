/* Pools and gathers: one thread for each element of the result, which is operand 1. */
#include "kernel.h"
#include "scalar.h"

/* One thread's loop covers it. Global pools do not come here: they are areas. */
#define MAX_WINDOW 32768

static trp_vk_axes result_axes(const trp_launch *launch)
{
    return axes_between(0, launch->operands[1].rank);
}

static int64_t count_results(const trp_launch *launch)
{
    return trp_vk_count(launch->operands[1].dims, result_axes(launch));
}

static void put_store(trp_vk_shader *shader, const char *value)
{
    trp_vk_put(shader, "store1(");
    trp_vk_put_position(shader, 1, result_axes(shader->launch));
    trp_vk_put(shader, ", %s);\n}\n", value);
}

static int64_t count_taps(const trp_launch *launch)
{
    return trp_vk_count(launch->window.sizes, axes_between(0, launch->window.rank));
}

static bool supports_pool(const trp_launch *launch)
{
    return (uint64_t)count_taps(launch) <= MAX_WINDOW && launch->operands[0].dtype != TRP_BOOL;
}

static void write_pool(trp_vk_shader *shader)
{
    const trp_launch *launch = shader->launch;
    trp_dtype dtype = launch->operands[0].dtype;
    trp_scalar_op op = launch->combine == TRP_OP_MAX ? TRP_OP_REDUCE_MAX : TRP_OP_REDUCE_SUM;
    trp_vk_begin_points(shader, 1, 1);
    trp_vk_put(shader, "%s total = %s;\n", trp_vk_type_of(dtype)->computed,
               trp_vk_identity(op, dtype));
    trp_vk_put(shader, "for (int tap = 0; tap < %d; tap++) {\n", (int)count_taps(launch));
    trp_vk_put_taps(shader);
    trp_vk_put_window(shader);
    trp_vk_put(shader, "int at = ");
    trp_vk_put_position(shader, 0, axes_between(0, 2));
    for (int axis = 2; axis < 2 + launch->window.rank; axis++)
        trp_vk_put(shader, " + x%d * %s", axis, NUMBER(shader, STRIDE, 0, axis));
    trp_vk_put(shader, ";\nif (inside) total = ");
    trp_vk_put_binary(shader, op, dtype, "total", "load0(at)");
    trp_vk_put(shader, ";\n}\n");
    put_store(shader, "total");
}

static trp_vk_plan plan_pool(const trp_launch *launch, int64_t variant,
                             const trp_vk_options *limits)
{
    (void)variant, (void)limits;
    return trp_vk_plan_points(count_results(launch), (double)count_taps(launch));
}

const trp_vk_family trp_vk_pools = {supports_pool, write_pool, plan_pool};

static bool supports_gather(const trp_launch *launch)
{
    return launch->operand_count > 2;
}

static void write_gather(trp_vk_shader *shader)
{
    const trp_launch *launch = shader->launch;
    trp_vk_begin_points(shader, 1, 1);
    trp_vk_put(shader, "int at = ");
    trp_vk_put_position(shader, 0, result_axes(launch));
    trp_vk_put(shader, ";\n");
    for (int index = 2; index < launch->operand_count; index++) {
        int axis = launch->operands[1].rank + index - 2;
        trp_vk_put(shader, "if (!step_along(at, load%d(", index);
        trp_vk_put_position(shader, index, result_axes(launch));
        trp_vk_put(shader, "), %s, ", NUMBER(shader, DIM, 0, axis));
        trp_vk_put(shader, "%s)) return;\n", NUMBER(shader, STRIDE, 0, axis));
    }
    put_store(shader, "load0(at)");
}

static trp_vk_plan plan_gather(const trp_launch *launch, int64_t variant,
                               const trp_vk_options *limits)
{
    (void)variant, (void)limits;
    return trp_vk_plan_points(count_results(launch), launch->operand_count);
}

const trp_vk_family trp_vk_gathers = {supports_gather, write_gather, plan_gather};
