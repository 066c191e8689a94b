/* Running totals along the last axis. This file says how to reach a row; scan.glsl does the rest.
 */
#include "kernel.h"
#include "scalar.h"

/* Elements for each lane, until a row has a whole group. */
#define SHORT_SHARE 16

static bool supports(const trp_launch *launch)
{
    return trp_vk_has_instruction(&(trp_instruction){launch->combine, launch->operands[0].dtype});
}

static void write_scan(trp_vk_shader *shader)
{
    const trp_launch *launch = shader->launch;
    trp_dtype dtype = launch->operands[0].dtype;
    int last = launch->operands[0].rank - 1;
    trp_scalar_op op = launch->combine == TRP_OP_MUL ? TRP_OP_REDUCE_PRODUCT : TRP_OP_REDUCE_SUM;
    trp_vk_define_count(shader, "ROWS", 0, axes_between(0, last));
    trp_vk_define_count(shader, "LENGTH", 0, 1u << last);
    trp_vk_put(shader, "#define Total %s\n#define IDENTITY Total(%s)\n#define COMBINE(a, b) ",
               trp_vk_type_of(dtype)->computed, trp_vk_identity(op, dtype));
    trp_vk_put_binary(shader, op, dtype, "a", "b");
    trp_vk_put(shader, "\nivec2 locate(int row, int at) {\nint i%d = at;\n", last);
    trp_vk_put_coordinates(shader, "row", 0, axes_between(0, last), 1);
    for (int operand = 0; operand < 2; operand++) {
        trp_vk_put(shader, operand ? ", " : "return ivec2(");
        trp_vk_put_position(shader, operand, axes_between(0, last + 1));
    }
    trp_vk_put(shader, ");\n}\n%s", trp_vk_scan_glsl);
}

static trp_vk_plan plan(const trp_launch *launch, int64_t variant, const trp_vk_options *limits)
{
    (void)variant;
    const trp_operand *x = &launch->operands[0];
    int64_t rows = trp_vk_count(x->dims, axes_between(0, x->rank - 1));
    int64_t length = x->dims[x->rank - 1], lanes = 1;
    while (lanes < GROUP_SIZE && lanes * SHORT_SHARE < length)
        lanes *= 2;
    int64_t share = MAX(MIN(ceil_div(length, lanes), limits->max_trips), 1);
    int64_t phases = ceil_div(length, lanes * share);
    return (trp_vk_plan){
        .groups = ceil_div(rows, GROUP_SIZE / lanes),
        .phases = (uint32_t)phases,
        .group_work = (double)((2 * share + lanes) * GROUP_SIZE),
        .workspace = phases > 1 ? rows * 2 * (int64_t)sizeof(int64_t) : 0,
        .words = {(int32_t)lanes, (int32_t)share},
    };
}

const trp_vk_family trp_vk_scans = {supports, write_scan, plan};
