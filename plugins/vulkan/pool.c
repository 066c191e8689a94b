/* Pools: one thread for each element of the result, which is operand 1. */
#include "kernel.h"
#include "scalar.h"

/* One thread's loop covers it. Global pools do not come here: they are areas. */
#define MAX_WINDOW 32768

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
    trp_vk_put(shader, "store1(");
    trp_vk_put_position(shader, 1, axes_between(0, launch->operands[1].rank));
    trp_vk_put(shader, ", total);\n}\n");
}

static trp_vk_plan plan_pool(const trp_launch *launch, int64_t variant,
                             const trp_vk_options *limits)
{
    (void)variant, (void)limits;
    const trp_operand *result = &launch->operands[1];
    return trp_vk_plan_points(trp_vk_count(result->dims, axes_between(0, result->rank)),
                              (double)count_taps(launch));
}

const trp_vk_family trp_vk_pools = {supports_pool, write_pool, plan_pool};
