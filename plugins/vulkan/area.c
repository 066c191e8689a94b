/* Areas. Without rows, a thread does one point. With them, a row is shared by up to a group of
 * threads, its lanes, which pass over it once for each stage of reductions and once to store.
 *
 * A long row is cut into parts, a group to each. Every stage is then a phase of its own, which
 * leaves each part's totals in the workspace for the later phases to combine. */
#include "kernel.h"
#include "scalar.h"

#include <stdlib.h>

#define MAX_PARTS 4096
/* With fewer rows than this, rows alone cannot keep a card busy. */
#define MANY_ROWS 1024
#define SHORT_SHARE 64
#define LONG_SHARE 1024

/* Counts the reductions that must come one after another, to reach each instruction. */
static int number_stages(const trp_area *area, int *stages)
{
    int last = 0;
    for (int i = 0; i < area->length; i++) {
        const trp_instruction *instruction = &area->code[i];
        stages[i] = 0;
        for (int j = 0; j < trp_scalar_op_arity(instruction->op); j++)
            stages[i] = MAX(stages[i], stages[instruction->args[j]]);
        stages[i] += trp_scalar_op_reduces(instruction->op);
        last = MAX(last, stages[i]);
    }
    return last;
}

static int count_reductions(const trp_area *area, int end)
{
    int count = 0;
    for (int i = 0; i < end; i++)
        count += trp_scalar_op_reduces(area->code[i].op);
    return count;
}

static bool has_rows(const trp_area *area)
{
    return area->row_rank > 0 || count_reductions(area, area->length) > 0;
}

static trp_vk_axes row_axes(const trp_area *area)
{
    return axes_between(area->rank - area->row_rank, area->rank);
}

static trp_vk_axes outer_axes(const trp_area *area)
{
    return axes_between(0, area->rank - area->row_rank);
}

/* The first operand that moves along the row: threads should follow its memory. */
static int choose_guide(const trp_launch *launch)
{
    for (int i = 0; i < launch->operand_count; i++)
        for (int axis = launch->area.rank - launch->area.row_rank; axis < launch->area.rank; axis++)
            if (launch->operands[i].strides[axis] != 0)
                return i;
    return 0;
}

static void put_row_loop(trp_vk_shader *shader, const bool *wanted)
{
    const trp_area *area = &shader->launch->area;
    trp_vk_put(shader, "for (int at = begin + lane; at < end; at += LANES) {\n");
    trp_vk_put_coordinates(shader, "at", AREA, row_axes(area), choose_guide(shader->launch));
    trp_vk_put_code(shader, wanted, axes_between(0, area->rank));
}

static void put_accumulation(trp_vk_shader *shader, int reduction, const char *total,
                             const char *next)
{
    const trp_instruction *instruction = &shader->launch->area.code[reduction];
    trp_vk_put(shader, "%s = ", total);
    trp_vk_put_binary(shader, instruction->op, instruction->dtype, total, next);
    trp_vk_put(shader, ";\n");
}

static const char *type_name(const trp_area *area, int instruction)
{
    return trp_vk_type_of(area->code[instruction].dtype)->computed;
}

/* Leaves every lane with the total of all. */
static void put_fold(trp_vk_shader *shader, int reduction)
{
    const char *type = type_name(&shader->launch->area, reduction);
    trp_vk_term own = trp_vk_format("shared_%s[LOCAL]", type);
    trp_vk_put(shader, "%s = v%d;\nbarrier();\n", own.text, reduction);
    trp_vk_put(shader, "for (int reach = LANES / 2; reach > 0; reach /= 2) {\nif (lane < reach) ");
    put_accumulation(shader, reduction, own.text,
                     trp_vk_format("shared_%s[LOCAL + reach]", type).text);
    trp_vk_put(shader, "barrier();\n}\nv%d = shared_%s[LOCAL - lane];\nbarrier();\n", reduction,
               type);
}

static trp_vk_term partial(const trp_area *area, int reduction, const char *part)
{
    return trp_vk_format("PARTIAL(Partial_%s, %d, %s)", type_name(area, reduction),
                         count_reductions(area, reduction), part);
}

static void put_stage(trp_vk_shader *shader, int phase, const int *reductions, int count)
{
    const trp_area *area = &shader->launch->area;
    const int *end = reductions + count;
    bool wanted[TRP_MAX_INSTRUCTIONS] = {0};
    for (const int *each = reductions; each < end; each++) {
        const trp_instruction *reduction = &area->code[*each];
        trp_vk_put(shader, "%s v%d = %s;\n", type_name(area, *each), *each,
                   trp_vk_identity(reduction->op, reduction->dtype));
        wanted[reduction->args[0]] = true;
    }
    trp_vk_put(shader, "if (PARTS == 1 || phase == %d) ", phase);
    put_row_loop(shader, wanted);
    for (const int *each = reductions; each < end; each++)
        put_accumulation(shader, *each, trp_vk_format("v%d", *each).text,
                         trp_vk_format("v%d", area->code[*each].args[0]).text);
    trp_vk_put(shader, "} else for (int at = lane; at < PARTS; at += LANES) {\n");
    for (const int *each = reductions; each < end; each++)
        put_accumulation(shader, *each, trp_vk_format("v%d", *each).text,
                         partial(area, *each, "at").text);
    trp_vk_put(shader, "}\n");

    for (const int *each = reductions; each < end; each++)
        put_fold(shader, *each);
    trp_vk_put(shader, "if (PARTS > 1 && phase == %d) {\n", phase);
    for (const int *each = reductions; each < end; each++)
        trp_vk_put(shader, "if (lane == 0) %s = v%d;\n", partial(area, *each, "part").text, *each);
    trp_vk_put(shader, "return;\n}\n");
}

static void put_row_stores(trp_vk_shader *shader)
{
    const trp_launch *launch = shader->launch;
    bool for_points[TRP_MAX_INSTRUCTIONS] = {0}, for_rows[TRP_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < launch->area.length; i++) {
        const trp_instruction *instruction = &launch->area.code[i];
        if (instruction->op == TRP_OP_STORE)
            (launch->operands[instruction->index].flags & TRP_OPERAND_PER_ROW ? for_rows
                                                                              : for_points)[i] =
                true;
    }
    put_row_loop(shader, for_points);
    trp_vk_put(shader, "}\nif (live && lane == 0 && part == 0) {\n");
    trp_vk_put_code(shader, for_rows, outer_axes(&launch->area));
    trp_vk_put(shader, "}\n");
}

static void write_rows(trp_vk_shader *shader)
{
    const trp_area *area = &shader->launch->area;
    trp_vk_define_count(shader, "ROWS", AREA, outer_axes(area));
    trp_vk_define_count(shader, "LENGTH", AREA, row_axes(area));
    trp_vk_put(shader, "#define REDUCTIONS %d\n%s", count_reductions(area, area->length),
               trp_vk_rows_glsl);
    trp_vk_put(shader, "void work() {\nfind_share();\n");
    trp_vk_put_coordinates(shader, "row", AREA, outer_axes(area), choose_guide(shader->launch));

    int stages[TRP_MAX_INSTRUCTIONS], last = number_stages(area, stages);
    for (int stage = 1; stage <= last; stage++) {
        int reductions[TRP_MAX_INSTRUCTIONS], count = 0;
        for (int i = 0; i < area->length; i++)
            if (stages[i] == stage && trp_scalar_op_reduces(area->code[i].op))
                reductions[count++] = i;
        put_stage(shader, stage - 1, reductions, count);
    }
    put_row_stores(shader);
    shader->method = "rows";
}

static void write_area(trp_vk_shader *shader)
{
    const trp_area *area = &shader->launch->area;
    if (has_rows(area)) {
        write_rows(shader);
    } else {
        trp_vk_begin_points(shader, AREA, trp_vk_first_result(area));
        trp_vk_put_stores(shader);
    }
    trp_vk_put(shader, "}\n");
}

static bool has_dense_rows(const trp_launch *launch)
{
    const trp_operand *guide = &launch->operands[choose_guide(launch)];
    for (int axis = launch->area.rank - launch->area.row_rank; axis < launch->area.rank; axis++)
        if (guide->dims[axis] > 1 && llabs(guide->strides[axis]) == 1)
            return true;
    return false;
}

static trp_vk_plan plan(const trp_launch *launch, int64_t variant, const trp_vk_options *limits)
{
    (void)variant;
    const trp_area *area = &launch->area;
    int64_t rows = trp_vk_count(area->dims, outer_axes(area));
    if (!has_rows(area))
        return trp_vk_plan_points(rows, area->length);

    int64_t length = trp_vk_count(area->dims, row_axes(area));
    int64_t share = MIN(rows < MANY_ROWS ? SHORT_SHARE : LONG_SHARE, limits->max_trips);
    /* Neighbouring threads should read neighbouring memory: along the row, or across the rows. */
    int64_t wanted_share = has_dense_rows(launch) || rows < MANY_ROWS ? MIN(share, 4) : share;
    int32_t lanes = 1;
    while (lanes < GROUP_SIZE && lanes * wanted_share < length)
        lanes *= 2;
    int64_t parts = MAX(MIN(ceil_div(length, GROUP_SIZE * share), MAX_PARTS), 1);
    int64_t part_length = ceil_div(length, parts);

    int stages[TRP_MAX_INSTRUCTIONS], last = number_stages(area, stages);
    return (trp_vk_plan){
        .groups = ceil_div(rows, GROUP_SIZE / lanes) * parts,
        .phases = parts > 1 ? (uint32_t)last + 1 : 1,
        .group_work =
            (double)(ceil_div(part_length, lanes) + 1) * GROUP_SIZE * area->length * (last + 1),
        .workspace = parts > 1 ? rows * parts * count_reductions(area, area->length) * 8 : 0,
        .words = {lanes, (int32_t)parts, (int32_t)part_length},
    };
}

const trp_vk_family trp_vk_areas = {NULL, write_area, plan};
