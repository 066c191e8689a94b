#include "symbol/program.h"

#include "symbol/node.h"

typedef struct trp_shape_instruction {
    trp_sym_kind kind;
    int32_t result;
    union {
        int32_t args[3];
        int64_t constant;
    };
} instruction;

void trp_shape_program_run(const trp_shape_program *program, int64_t *slots)
{
    trp_wide_sum sum = trp_start_sum(0);
    for (size_t i = 0; i < program->count; i++) {
        const instruction *step = &program->items[i];
        const int32_t *args = step->args;
        int64_t *result = &slots[step->result];
        switch (step->kind) {
        case TRP_SYM_CONSTANT:
            *result = step->constant;
            break;
        case TRP_SYM_MUL_ADD:
            sum = trp_start_sum((trp_wide)slots[args[0]] * slots[args[1]] + slots[args[2]]);
            *result = trp_saturate(sum.total);
            break;
        case TRP_SYM_PRODUCT:
            trp_multiply_term(&sum, slots[args[0]]);
            break;
        case TRP_SYM_SUM:
            trp_multiply_term(&sum, slots[args[0]]);
            trp_multiply_term(&sum, slots[args[1]]);
            *result = trp_add_term(&sum);
            break;
        default:
            *result = trp_sym_apply(step->kind, slots[args[0]], slots[args[1]], slots[args[2]]);
        }
    }
}

struct trp_assembler {
    trp_sym_walker walker;
    trp_region *scratch, *output;
    trp_shape_program *early, *late;
    trp_map places; /* By place_key. */
    trp_map lists;  /* Those that are not late, by their items. */
    int32_t slot_count;
};

typedef struct place_key {
    trp_sym sym;
    const trp_shape_program *program;
} place_key;

typedef struct place {
    int32_t slot;
    size_t position; /* Of the instruction that writes it. */
} place;

static bool is_variable(trp_sym a)
{
    return a.value == 0 && trp_sym_has_kind(a, TRP_SYM_VARIABLE);
}

/* NULL for a variable, which no program writes. */
static trp_shape_program *program_for(const trp_assembler *assembler, trp_sym a)
{
    return is_variable(a) ? NULL : trp_sym_is_late(a) ? assembler->late : assembler->early;
}

static int32_t find_slot(const trp_assembler *assembler, trp_sym a)
{
    place_key key = {a, program_for(assembler, a)};
    const place *found = trp_map_get(&assembler->places, &key, sizeof key);
    /* A late program may have moved away, and a new one taken its address. */
    if (!found || (key.program && (found->position >= key.program->count ||
                                   key.program->items[found->position].result != found->slot)))
        return -1;
    return found->slot;
}

static place *place_for(trp_assembler *assembler, trp_map *map, const void *key, size_t size)
{
    return trp_map_value(assembler->scratch, map, key, size, sizeof(place));
}

static int32_t new_slots(trp_assembler *assembler, size_t count)
{
    if (count > (size_t)(INT32_MAX - assembler->slot_count))
        trp_raise(assembler->scratch, TRP_ERR_LIMIT, "the graph computes too many sizes");
    assembler->slot_count += (int32_t)count;
    return assembler->slot_count - (int32_t)count;
}

/* Makes `step` the code for `a`, or for a part of it, and returns the slot of its result. */
static int32_t emit(trp_assembler *assembler, trp_sym a, instruction step)
{
    trp_shape_program *program = program_for(assembler, a);
    place_key key = {a, program};
    step.result = new_slots(assembler, 1);
    *place_for(assembler, &assembler->places, &key, sizeof key) =
        (place){step.result, program ? program->count : 0};
    if (program)
        TRP_PUSH(assembler->output, *program, step);
    return step.result;
}

static int32_t slot_of(trp_assembler *assembler, trp_sym a);

/* Its atoms have their slots already. Only constants come between its instructions. */
static int32_t assemble_polynomial(trp_assembler *assembler, trp_sym a)
{
    const int32_t zero = slot_of(assembler, TRP_SYM(0));
    int32_t total = slot_of(assembler, TRP_SYM(a.value));
    for (int i = 0; i < trp_term_count(a.node); i++) {
        const trp_sym term = trp_term(a.node, i);
        int32_t factors[TRP_MAX_DEGREE + 1], count = 0;
        for (; count < trp_factor_count(term.node); count++)
            factors[count] = find_slot(assembler, trp_sym_of(trp_factor(term.node, count)));
        if (count == 1 || term.value != 1)
            factors[count++] = slot_of(assembler, TRP_SYM(term.value));
        if (i == 0 && count == 2) {
            total = emit(assembler, a,
                         (instruction){TRP_SYM_MUL_ADD, .args = {factors[0], factors[1], total}});
            continue;
        }
        if (i == 0)
            emit(assembler, a, (instruction){TRP_SYM_MUL_ADD, .args = {zero, zero, total}});
        for (int j = 2; j < count; j++)
            emit(assembler, a, (instruction){TRP_SYM_PRODUCT, .args = {factors[j]}});
        total = emit(assembler, a, (instruction){TRP_SYM_SUM, .args = {factors[0], factors[1]}});
    }
    return total;
}

static int32_t slot_of(trp_assembler *assembler, trp_sym a)
{
    int32_t slot = find_slot(assembler, a);
    if (slot >= 0)
        return slot;
    return a.node ? assemble_polynomial(assembler, a)
                  : emit(assembler, a, (instruction){TRP_SYM_CONSTANT, .constant = a.value});
}

static void assemble_atom(trp_assembler *assembler, const trp_sym_node *node)
{
    instruction step = {node->kind};
    for (int i = 0; !node->variable && i < 3; i++)
        step.args[i] = slot_of(assembler, node->args[i < node->count ? i : 0]);
    emit(assembler, trp_sym_of(node), step);
}

static void assemble_node(trp_sym_walker *walker, const trp_sym_node *node)
{
    trp_assembler *assembler = TRP_CONTAINER_OF(walker, trp_assembler, walker);
    if (node->kind == TRP_SYM_SUM || node->kind == TRP_SYM_PRODUCT)
        assemble_polynomial(assembler, trp_sym_of(node));
    else
        assemble_atom(assembler, node);
}

static bool is_assembled(trp_sym_walker *walker, const trp_sym_node *node)
{
    return find_slot(TRP_CONTAINER_OF(walker, trp_assembler, walker), trp_sym_of(node)) >= 0;
}

trp_assembler *trp_assembler_create(trp_region *scratch, trp_region *output,
                                    trp_shape_program *early)
{
    trp_assembler *assembler = TRP_NEW(scratch, trp_assembler);
    *assembler = (trp_assembler){{is_assembled, assemble_node}, scratch, output, early};
    return assembler;
}

int32_t trp_assemble(trp_assembler *assembler, trp_sym a, trp_shape_program *late)
{
    assembler->late = late;
    if (a.node)
        trp_sym_walk(&assembler->walker, a.node);
    return slot_of(assembler, a);
}

int32_t trp_assemble_list(trp_assembler *assembler, const trp_sym *items, size_t count,
                          trp_shape_program *late)
{
    if (count <= 1)
        return count ? trp_assemble(assembler, items[0], late) : 0;
    const place *found = trp_map_get(&assembler->lists, items, count * sizeof *items);
    if (found)
        return found->slot;
    int32_t first = new_slots(assembler, count);
    bool any_late = false;
    for (size_t i = 0; i < count; i++) {
        int32_t slot = trp_assemble(assembler, items[i], late);
        trp_shape_program *program = trp_sym_is_late(items[i]) ? late : assembler->early;
        any_late |= trp_sym_is_late(items[i]);
        TRP_PUSH(assembler->output, *program,
                 (instruction){TRP_SYM_COPY, first + (int32_t)i, .args = {slot, slot, slot}});
    }
    if (!any_late)
        place_for(assembler, &assembler->lists, items, count * sizeof *items)->slot = first;
    return first;
}

int32_t trp_assembled_slot(const trp_assembler *assembler, trp_sym variable)
{
    return find_slot(assembler, variable);
}

size_t trp_assembler_slot_count(const trp_assembler *assembler)
{
    return (size_t)assembler->slot_count;
}
