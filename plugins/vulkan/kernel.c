#include "kernel.h"

#include "scalar.h"

#include <stdio.h>
#include <string.h>

/* Shaders count in 32 bits, and a group may reach a little past the end. */
#define MAX_COUNT (INT32_MAX - (1 << 20))
#define FEW_GROUPS 512

static const trp_vk_family *family_of(trp_primitive primitive)
{
    static const trp_vk_family *const families[] = {
        [TRP_PRIM_AREA] = &trp_vk_areas,     [TRP_PRIM_MATMUL] = &trp_vk_products,
        [TRP_PRIM_CONV] = &trp_vk_products,  [TRP_PRIM_POOL] = &trp_vk_pools,
        [TRP_PRIM_GATHER] = &trp_vk_gathers, [TRP_PRIM_SCATTER] = &trp_vk_scatters,
        [TRP_PRIM_SCAN] = &trp_vk_scans,
    };
    return primitive < COUNTOF(families) ? families[primitive] : NULL;
}

int64_t trp_vk_count(const int64_t *dims, trp_vk_axes axes)
{
    int64_t count = 1;
    for (int axis = 0; axes >> axis; axis++)
        if (axes >> axis & 1 &&
            (dims[axis] == TRP_UNKNOWN || __builtin_mul_overflow(count, dims[axis], &count)))
            return TRP_UNKNOWN;
    return count;
}

trp_vk_plan trp_vk_plan_points(int64_t points, double work_each)
{
    return (trp_vk_plan){ceil_div(points, GROUP_SIZE), 1, GROUP_SIZE * (work_each + 1)};
}

/* Of the sizes that are known, whether any is beyond a shader's counters. */
static bool is_too_large(const trp_operand *operand, int ignored_axes)
{
    const trp_encoding *encoding = operand->encoding;
    if (encoding)
        return encoding->lines * encoding->blocks * encoding->block_size > MAX_COUNT;
    double points = 1, span = 0;
    for (int axis = 0; axis < operand->rank; axis++) {
        double size = (double)MAX(operand->dims[axis], 1);
        points *= axis < ignored_axes ? 1 : size;
        if (operand->strides[axis] != TRP_UNKNOWN)
            span += (size - 1) * __builtin_fabs((double)operand->strides[axis]);
    }
    return points > MAX_COUNT || span > MAX_COUNT;
}

static bool has_countable_sizes(const trp_launch *launch)
{
    for (int i = 0; i < launch->operand_count; i++) {
        /* A table repeats for each index, and a matmul's factors for each batch. */
        int rank = launch->operands[i].rank, ignored = 0;
        if ((launch->primitive == TRP_PRIM_GATHER || launch->primitive == TRP_PRIM_SCATTER) &&
            i == 0)
            ignored = rank;
        else if (launch->primitive == TRP_PRIM_MATMUL && i < 2)
            ignored = rank - 2;
        if (is_too_large(&launch->operands[i], ignored))
            return false;
    }
    for (int axis = 0; axis < launch->window.rank; axis++)
        if (launch->window.strides[axis] > MAX_COUNT / 4 ||
            launch->window.pads[axis] > MAX_COUNT / 4 ||
            launch->window.dilations[axis] > MAX_COUNT / 4 / MAX(launch->window.sizes[axis], 1))
            return false;
    return true;
}

bool trp_vk_supports(void *opaque, const trp_launch *launch)
{
    const trp_vk_device *device = opaque;
    const trp_vk_family *family = family_of(launch->primitive);
    bool supported = family && launch->operand_count <= TRP_MAX_OPERANDS &&
                     launch->area.length <= TRP_MAX_INSTRUCTIONS &&
                     (!family->supports || family->supports(launch));
    for (int i = 0; supported && i < launch->operand_count; i++) {
        const trp_vk_type *type = trp_vk_type_of(launch->operands[i].dtype);
        supported = type->computed && (type->size != 2 || device->has_16_bit) &&
                    (type->size != 1 || device->has_8_bit);
    }
    for (int i = 0; supported && i < launch->area.length; i++)
        supported = trp_vk_has_instruction(&launch->area.code[i]);
    return supported && has_countable_sizes(launch);
}

/* NULL if there is no memory. */
static trp_vk_pipeline *write_pipeline(trp_vk_device *device, trp_vk_shader *shader)
{
    shader->text.count = 0;
    trp_vk_write_preamble(shader);
    family_of(shader->launch->primitive)->write(shader);
    return shader->lacks_memory ? NULL : trp_vk_acquire_pipeline(device, shader->text.items);
}

static trp_status make_kernel(trp_vk_device *device, trp_vk_shader *shader,
                              trp_vk_pipeline **pipelines, trp_vk_packed packed, trp_prepared *out,
                              trp_error *error)
{
    const trp_launch *launch = shader->launch;
    const trp_vk_family *family = family_of(launch->primitive);
    for (int i = 0; family && i <= shader->wants_second; i++) {
        shader->is_second = i;
        if (!(pipelines[i] = write_pipeline(device, shader)))
            return trp_vk_fail_nomem(error);
    }

    size_t numbers_size = shader->number_count * sizeof *shader->numbers;
    trp_vk_kernel *kernel = trp_vk_new(device->heap, sizeof *kernel + numbers_size);
    if (!kernel)
        return trp_vk_fail_nomem(error);
    *kernel = (trp_vk_kernel){device,
                              launch->primitive,
                              family,
                              shader->variant,
                              {pipelines[0], pipelines[1]},
                              packed,
                              .operand_count = (size_t)launch->operand_count,
                              .number_count = shader->number_count};
    (void)snprintf(kernel->name, sizeof kernel->name, "%s", launch->name);
    memcpy(kernel->numbers, shader->numbers, numbers_size);
    size_t words_size = (PLANNED_WORDS + kernel->number_count) * sizeof(int32_t);
    *out = (trp_prepared){kernel, 1, sizeof(trp_vk_binding) + words_size,
                          packed.address ? 1u << packed.operand : 0, shader->method};
    return TRP_OK;
}

trp_status trp_vk_prepare(void *opaque, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *error)
{
    (void)count;
    trp_vk_device *device = opaque;
    trp_vk_packed packed;
    TRY(trp_vk_pack(device, launches[0], &packed, error));
    trp_vk_packed_launch room;
    trp_vk_shader shader = {device->heap, trp_vk_as_packed(launches[0], &packed, &room),
                            &device->options};
    trp_vk_pipeline *pipelines[2] = {0};
    trp_status status = make_kernel(device, &shader, pipelines, packed, out, error);
    for (size_t i = 0; status != TRP_OK && i < COUNTOF(pipelines); i++)
        trp_vk_release_pipeline(device, pipelines[i]);
    trp_vk_delete(device->heap, shader.text.items);
    return status;
}

void trp_vk_release(void *opaque, void *kernel)
{
    trp_vk_device *device = opaque;
    for (int i = 0; i < 2; i++)
        trp_vk_release_pipeline(device, ((trp_vk_kernel *)kernel)->pipelines[i]);
    trp_vk_delete(device->heap, kernel);
}

/* The ends wrap as addresses do. A value for each row is there even if the row is empty. */
static trp_vk_range reach_of(const trp_operand *operand, int row_rank)
{
    int64_t size = trp_vk_type_of(operand->dtype)->size, low = 0, high = 1;
    int rank = operand->rank - (operand->flags & TRP_OPERAND_PER_ROW ? row_rank : 0);
    for (int axis = 0; axis < rank; axis++) {
        if (operand->dims[axis] == 0)
            return (trp_vk_range){0};
        int64_t distance = (operand->dims[axis] - 1) * operand->strides[axis];
        *(distance < 0 ? &low : &high) += distance;
    }
    return (trp_vk_range){(uint64_t)(low * size), (uint64_t)(high * size),
                          operand->flags & TRP_OPERAND_WRITTEN};
}

/* Rounds up: a small count to a power of two, and a large one by at most a quarter. Spare groups
 * end at once, and sizes that grow a little in each run, as a decoder's do, then ask for commands
 * that are already recorded. */
static int64_t with_spare_groups(int64_t groups)
{
    int64_t step = 8;
    while (step < MIN(groups, FEW_GROUPS) || step * 8 <= groups)
        step *= 2;
    return MAX(MIN(ceil_div(groups, step) * step, INT32_MAX), groups);
}

trp_status trp_vk_bind(void *opaque, const trp_launch *const *launches, void *memory,
                       size_t *out_workspace, trp_error *error)
{
    const trp_vk_kernel *kernel = opaque;
    trp_vk_packed_launch room;
    const trp_launch *launch = trp_vk_as_packed(launches[0], &kernel->packed, &room);
    if (kernel->family && !has_countable_sizes(launch))
        return trp_vk_fail(error, TRP_ERR_LIMIT,
                           "the Vulkan device takes tensors of up to %d elements", MAX_COUNT);
    trp_vk_binding *binding = memory;
    binding->plan = kernel->family
                        ? kernel->family->plan(launch, kernel->variant, &kernel->device->options)
                        : (trp_vk_plan){0};
    for (size_t i = 0; i < kernel->operand_count; i++)
        binding->reaches[i] = reach_of(&launch->operands[i], launch->area.row_rank);
    /* Nothing writes packed weights, so no launch need wait for them. */
    if (is_packed(&kernel->packed))
        binding->reaches[kernel->packed.operand] = (trp_vk_range){0};
    *out_workspace = (size_t)binding->plan.workspace;
    binding->reaches[kernel->operand_count] = (trp_vk_range){0, *out_workspace, true};
    trp_vk_plan *plan = &binding->plan;
    memcpy(binding->words, plan->words, sizeof plan->words);
    binding->words[FAMILY_WORDS] = (int32_t)plan->phases;
    binding->words[FAMILY_WORDS + 1] = (int32_t)plan->groups;
    binding->words[FAMILY_WORDS + 2] = (int32_t)plan->closing_groups;
    if (kernel->number_count > 0) {
        plan->groups = with_spare_groups(plan->groups);
        plan->closing_groups = with_spare_groups(plan->closing_groups);
    }
    for (size_t i = 0; i < kernel->number_count; i++)
        binding->words[PLANNED_WORDS + i] = (int32_t)trp_vk_value_of(launch, kernel->numbers[i]);
    return TRP_OK;
}
