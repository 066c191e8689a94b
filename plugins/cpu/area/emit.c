#include "area/emit.h"

#include <string.h>

/* Bounds the stack in builds whose calls in tail position are not jumps. */
#define MAX_CHAIN 20

/* ---- Places ---- */

static int add_place(compiler *c, trp_area_storage storage, int width)
{
    uint32_t *end = &c->program.worker_size, size = (uint32_t)(c->machine->lanes * width);
    if (storage == TRP_STORAGE_CONSTANT) {
        end = &c->constant_size;
    } else if (storage == TRP_STORAGE_TEMPORARY) {
        size *= TRP_BLOCK_VECTORS;
    } else if (storage != TRP_STORAGE_UNIFORM) {
        end = storage == TRP_STORAGE_ROW     ? &c->program.row_words
              : storage == TRP_STORAGE_CACHE ? &c->program.cache_words
                                             : &c->program.tile_words;
        size = (uint32_t)width / 4;
    }
    c->slots[c->program.place_count] = (trp_area_slot){storage, width, *end};
    *end += size;
    return c->program.place_count++;
}

static int take_temporary(compiler *c, trp_kind kind)
{
    for (int place = 0; place < c->program.place_count; place++) {
        if (c->vacant[place] && c->slots[place].width == trp_kind_width(kind)) {
            c->vacant[place] = false;
            return place;
        }
    }
    return add_place(c, TRP_STORAGE_TEMPORARY, trp_kind_width(kind));
}

/* A value that is stored anyway is read back from there. */
static void keep_in_outputs(compiler *c)
{
    const trp_lowered *lowered = &c->lowered;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++) {
        trp_area_node *value = node->args[0];
        if (node->role != TRP_NODE_STORE || value->role != TRP_NODE_COMPUTE ||
            value->pass != node->pass)
            continue;
        if (!value->crosses_passes ||
            (value->level == TRP_LEVEL_ELEMENT && lowered->streams[node->stream].native)) {
            value->place = node->stream + 1;
            c->lowered.streams[node->stream].reread = value->crosses_passes || value->swept;
        }
    }
}

static void place_across_passes(compiler *c, trp_level level, trp_area_storage storage)
{
    const trp_lowered *lowered = &c->lowered;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++)
        if (node->crosses_passes && node->level == level && !node->place &&
            node->role != TRP_NODE_CONSTANT)
            node->place = add_place(c, storage, trp_kind_width(node->kind));
}

void trp_area_place_lasting_values(compiler *c)
{
    const trp_lowered *lowered = &c->lowered;
    c->program.place_count = 1;
    for (int i = 0; i < lowered->stream_count; i++)
        c->slots[c->program.place_count++].width = lowered->streams[i].width;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++) {
        node->ready = node->role == TRP_NODE_STREAM || node->role == TRP_NODE_CONSTANT;
        if (node->role == TRP_NODE_STREAM || node->role == TRP_NODE_STORE)
            node->place = node->stream + 1;
    }
    keep_in_outputs(c);
    place_across_passes(c, TRP_LEVEL_ROW, TRP_STORAGE_ROW);
    place_across_passes(c, TRP_LEVEL_ELEMENT, TRP_STORAGE_CACHE);
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++)
        if (node->swept && node->level == TRP_LEVEL_ELEMENT && !node->place)
            node->place = add_place(c, TRP_STORAGE_TILE, trp_kind_width(node->kind));
    c->program.first_fixed_place = c->program.place_count;
    place_across_passes(c, TRP_LEVEL_UNIFORM, TRP_STORAGE_UNIFORM);
    c->program.first_constant_place = c->program.place_count;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++)
        if (node->live && node->role == TRP_NODE_CONSTANT)
            node->place = add_place(c, TRP_STORAGE_CONSTANT, trp_kind_width(node->kind));
    c->program.end_constant_place = c->program.place_count;
}

static void note_use(compiler *c, int place, bool written)
{
    if (place >= c->program.first_fixed_place)
        return;
    trp_area_use *use = c->uses + c->use_count - c->pass->use_count;
    while (use < c->uses + c->use_count && use->place != place)
        use++;
    if (use == c->uses + c->use_count) {
        *use =
            (trp_area_use){place, c->slots[place].width, c->slots[place].storage, .read = !written};
        c->use_count++;
        c->pass->use_count++;
    }
    use->written |= written;
}

/* Uniform streams are read once, in the uniform pass. */
static uint16_t source(compiler *c, const trp_area_node *node)
{
    if (node->level != TRP_LEVEL_UNIFORM)
        note_use(c, node->place, false);
    return node->place;
}

static void release(compiler *c, trp_area_node *node)
{
    if (--node->users == 0 && c->slots[node->place].storage == TRP_STORAGE_TEMPORARY)
        c->vacant[node->place] = true;
}

/* ---- Steps ---- */

/* Roughly, cycles for each block. */
static int cost_of(trp_opcode opcode)
{
    if (opcode == TRP_STEP_LANEWISE)
        return 60;
    if (opcode >= TRP_STEP_SQRT && opcode <= TRP_STEP_ERF)
        return 50;
    return opcode == TRP_STEP_DIV || opcode == TRP_STEP_DIV_ROUND_ADD || opcode == TRP_STEP_DIV_INTO
               ? 20
               : 6;
}

static void choose_handlers(const compiler *c, trp_area_step *step)
{
    trp_any_handler *const *forms = c->machine->handlers[step->opcode];
    for (int way = 0; way < TRP_WAY_COUNT; way++) {
        const int form = step->forms[way];
        step->handlers[way] = forms[form] ? forms[form] : forms[0];
    }
    if (step->opcode != TRP_STEP_LANEWISE) {
        const uint32_t size = sizeof(trp_area_place);
        step->offsets =
            (trp_step_offsets){step->in * size, step->a * size, step->b * size, step->out * size};
    }
}

static uint16_t take_operand(compiler *c, trp_area_step *step, const trp_area_node *node, int form)
{
    if (!node)
        return 0;
    step->forms[TRP_WAY_ANY] |= node->level == TRP_LEVEL_UNIFORM ? form : 0;
    step->forms[TRP_WAY_IN_ONE_ROW] |= node->level <= TRP_LEVEL_ROW ? form : 0;
    return source(c, node);
}

static trp_area_step *append(compiler *c, trp_opcode opcode, const trp_area_node *a,
                             const trp_area_node *b)
{
    trp_area_step *step = &c->steps[c->step_count++];
    *step = (trp_area_step){.opcode = opcode};
    step->a = take_operand(c, step, a, TRP_FORM_UNIFORM_A);
    step->b = take_operand(c, step, b, TRP_FORM_UNIFORM_B);
    if ((c->pass - c->passes) % 2 == 0 && c->pass != c->passes)
        c->pass->cost += cost_of(opcode);
    return step;
}

/* Makes the last steps do the work of `next` too, if there is one step for them all. */
static trp_area_step *combine(compiler *c, trp_opcode next, const trp_area_node *operand)
{
    static const struct {
        uint8_t length, before[2], next, all;
    } runs[] = {
        {1, {TRP_STEP_MUL}, TRP_STEP_MUL, TRP_STEP_MUL_THEN_MUL},
        {1, {TRP_STEP_SUB}, TRP_STEP_MUL, TRP_STEP_SUB_THEN_MUL},
        {2, {TRP_STEP_DIV, TRP_STEP_ROUND}, TRP_STEP_ADD, TRP_STEP_DIV_ROUND_ADD},
        {1, {TRP_STEP_AT_LEAST}, TRP_STEP_AT_MOST, TRP_STEP_CLAMP},
    };
    for (size_t run = 0; run < TRP_COUNTOF(runs) && !c->pending; run++) {
        const int length = runs[run].length, first = c->step_count - length;
        bool matches = next == runs[run].next && length <= c->chain;
        for (int i = 0; matches && i < length; i++) {
            const trp_area_step *step = &c->steps[first + i];
            matches = step->opcode == runs[run].before[i] && !step->out && (i == 0 || !step->in);
        }
        if (matches) {
            trp_area_step *step = &c->steps[first];
            c->step_count = first + 1;
            step->opcode = runs[run].all;
            step->b = take_operand(c, step, operand, TRP_FORM_UNIFORM_B);
            return step;
        }
    }
    return NULL;
}

static trp_area_step *emit(compiler *c, trp_opcode opcode, const trp_area_node *a,
                           const trp_area_node *b)
{
    trp_area_step *step = combine(c, opcode, a);
    if (step)
        return step;
    if (++c->chain % MAX_CHAIN == 0)
        append(c, TRP_STEP_PAUSE, NULL, NULL);
    step = append(c, opcode, a, b);
    step->in = c->pending;
    c->pending = 0;
    return step;
}

static trp_area_step *emit_call(compiler *c, trp_lanewise_fn *function,
                                trp_area_node *const args[3])
{
    c->pending = source(c, args[0]);
    trp_area_step *step = emit(c, TRP_STEP_LANEWISE, args[1], args[2]);
    step->function = function;
    c->held = NULL;
    return step;
}

/* Stores the accumulator, as part of the last step if that has room. */
static void store_held(compiler *c, int place)
{
    if (c->pending || c->steps[c->step_count - 1].out)
        emit(c, TRP_STEP_KEEP, NULL, NULL);
    c->steps[c->step_count - 1].out = place;
    note_use(c, place, true);
}

static void save(compiler *c, trp_area_node *node)
{
    if (!node->place)
        node->place = take_temporary(c, node->kind);
    store_held(c, node->place);
    node->ready = true;
}

static void evaluate(compiler *c, trp_area_node *node);

static void make_ready(compiler *c, trp_area_node *node)
{
    if (!node->ready)
        evaluate(c, node);
    if (!node->ready)
        save(c, node);
}

static void hold(compiler *c, trp_area_node *node)
{
    if (!node->ready)
        evaluate(c, node);
    if (c->held != node)
        c->pending = source(c, node);
    c->held = node;
}

/* The opcode that does the node's work with this argument in the accumulator, or KEEP if none. */
static trp_opcode opcode_holding(const trp_area_node *node, int held)
{
    static const uint8_t with_last[TRP_STEP_COUNT] = {
        [TRP_STEP_ADD] = TRP_STEP_ADD,
        [TRP_STEP_MUL] = TRP_STEP_MUL,
        [TRP_STEP_MAX] = TRP_STEP_MAX,
        [TRP_STEP_MIN] = TRP_STEP_MIN,
        [TRP_STEP_EQUAL] = TRP_STEP_EQUAL,
        [TRP_STEP_SAME_BITS] = TRP_STEP_SAME_BITS,
        [TRP_STEP_AND] = TRP_STEP_AND,
        [TRP_STEP_OR] = TRP_STEP_OR,
        [TRP_STEP_XOR] = TRP_STEP_XOR,
        [TRP_STEP_SUB] = TRP_STEP_SUB_FROM,
        [TRP_STEP_DIV] = TRP_STEP_DIV_INTO,
        [TRP_STEP_LESS] = TRP_STEP_GREATER,
        [TRP_STEP_LESS_EQUAL] = TRP_STEP_GREATER_EQUAL,
        [TRP_STEP_MUL_ADD] = TRP_STEP_ADD_PRODUCT,
        [TRP_STEP_MUL_SUB] = TRP_STEP_SUB_FROM_PRODUCT,
        [TRP_STEP_MUL_SUB_FROM] = TRP_STEP_SUB_PRODUCT,
        [TRP_STEP_SELECT] = TRP_STEP_REPLACE_IF,
    };
    if (held == 0)
        return node->opcode;
    if (held == node->arity - 1)
        return with_last[node->opcode];
    if (node->opcode == TRP_STEP_CLAMP_TO_NARROW || node->opcode == TRP_STEP_CLAMP_NAN_TO_NARROW)
        return TRP_STEP_KEEP;
    return node->opcode == TRP_STEP_SELECT ? TRP_STEP_KEEP_IF : node->opcode;
}

/* The longest computation should end in the accumulator, and a uniform is best as an operand. */
static int claim_on_accumulator(const compiler *c, const trp_area_node *arg)
{
    if (!arg->ready)
        return 3 + arg->depth;
    return arg == c->held ? 2 : arg->level != TRP_LEVEL_UNIFORM;
}

static void evaluate_in_accumulator(compiler *c, trp_area_node *node)
{
    int held = 0, count = 0;
    for (int i = 1; i < node->arity; i++)
        if (opcode_holding(node, i) != TRP_STEP_KEEP &&
            claim_on_accumulator(c, node->args[i]) > claim_on_accumulator(c, node->args[held]))
            held = i;
    trp_area_node *operands[2] = {0};
    for (int i = 0; i < node->arity; i++)
        if (i != held)
            make_ready(c, operands[count++] = node->args[i]);
    if (node->arity > 0)
        hold(c, node->args[held]);
    emit(c, opcode_holding(node, held), operands[0], operands[1]);
    c->held = node;
}

/* Leaves the value in the accumulator, or ready in its place, or both. */
static void evaluate(compiler *c, trp_area_node *node)
{
    bool lanewise = node->opcode == TRP_STEP_LANEWISE;
    if (lanewise) {
        for (int i = 0; i < node->arity; i++)
            make_ready(c, node->args[i]);
        emit_call(c, node->function, node->args);
    } else {
        evaluate_in_accumulator(c, node);
    }
    for (int i = 0; i < node->arity; i++)
        release(c, node->args[i]);
    if (lanewise || node->place || node->users > 1)
        save(c, node);
}

static void emit_store(compiler *c, const trp_area_node *node)
{
    trp_area_node *value = node->args[0];
    if (value->place == node->place)
        return;
    if (trp_kind_width(node->kind) == 8) {
        make_ready(c, value);
        emit_call(c, c->machine->lanewise->copy_wide, node->args);
    } else {
        hold(c, value);
    }
    store_held(c, node->place);
    release(c, value);
}

static void append_reduction(compiler *c, trp_area_node *node)
{
    const int which = (int)node->opcode - TRP_STEP_REDUCE_SUM;
    const trp_reducer *reducer = &c->machine->reducers[node->kind][which];
    const uint64_t bits = node->constant.bits64;
    trp_area_step *step = append(c, node->opcode, node->args[1], NULL);
    step->in = source(c, node->args[0]);
    step->out = node->place;
    step->reducer = reducer->down ? reducer : &c->machine->reducers[TRP_KIND_I64][which];
    memcpy(step->identity, &bits, sizeof bits);
    if (trp_kind_width(node->kind) == 4)
        step->identity[1] = step->identity[0];
    node->ready = true;
    c->pass->reduction_count++;
}

void trp_area_emit_pass(compiler *c, int index)
{
    const trp_lowered *lowered = &c->lowered;
    int first_step = c->step_count;
    c->pass = &c->passes[index];
    c->pass->uses = c->uses + c->use_count;
    c->held = NULL;
    c->chain = 0;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++) {
        if (!node->live || node->pass != index)
            continue;
        if (node->role == TRP_NODE_STREAM && node->level == TRP_LEVEL_UNIFORM)
            note_use(c, node->place, false);
        else if (node->role == TRP_NODE_STORE)
            emit_store(c, node);
        else if (node->role == TRP_NODE_COMPUTE && node->place && !node->ready)
            evaluate(c, node);
    }
    if (c->step_count > first_step) {
        append(c, TRP_STEP_END, NULL, NULL);
        c->pass->steps = c->steps + first_step;
        for (int i = first_step; i < c->step_count; i++)
            choose_handlers(c, &c->steps[i]);
    }
    c->pass->reductions = c->steps + c->step_count;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++)
        if (node->live && node->pass == index && node->role == TRP_NODE_REDUCE)
            append_reduction(c, node);
    c->program.cost += c->pass->cost;
    uint32_t edge_size = 0;
    for (int i = 0; i < c->pass->use_count; i++)
        edge_size += (uint32_t)(TRP_BLOCK_VECTORS * c->machine->lanes * c->pass->uses[i].width);
    c->edge_size = TRP_MAX(c->edge_size, edge_size);
}
