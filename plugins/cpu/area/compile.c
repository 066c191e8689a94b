/* From an area to its program, in one block of memory. */
#include "area/binding.h"
#include "area/emit.h"

#include <string.h>

/* Keeps the sizes of caches far from overflow. */
#define MAX_ROW_LENGTH ((int64_t)1 << 34)

/* Takes the next array from a block of memory, which may be at 0 to measure it. */
static void *carve(uintptr_t *cursor, size_t size)
{
    void *array = (void *)*cursor;
    *cursor += (size + 7) / 8 * 8;
    return array;
}

static uintptr_t carve_tables(compiler *c, uintptr_t cursor, int instructions)
{
    size_t nodes = (size_t)instructions * TRP_MAX_NODES_PER_INSTRUCTION;
    size_t passes = 2 * (size_t)instructions + TRP_MAP_PASS + 1, places = nodes + 1;
    c->lowered.nodes = c->lowered.end = carve(&cursor, nodes * sizeof(trp_area_node));
    c->passes = carve(&cursor, passes * sizeof *c->passes);
    c->steps = carve(&cursor, (2 * nodes + passes) * sizeof *c->steps);
    c->uses = carve(&cursor, 4 * nodes * sizeof *c->uses);
    c->slots = carve(&cursor, places * sizeof *c->slots);
    c->vacant = carve(&cursor, places * sizeof *c->vacant);
    return cursor;
}

static void write_constants(const compiler *c, char *constants)
{
    const trp_lowered *lowered = &c->lowered;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++) {
        const trp_area_slot *slot = &c->slots[node->place];
        for (int lane = 0; slot->storage == TRP_STORAGE_CONSTANT && lane < c->machine->lanes;
             lane++)
            memcpy(constants + slot->offset + lane * slot->width, &node->constant, slot->width);
    }
}

/* Copies the tables into one block of just their size. */
static trp_area_program *assemble(const compiler *c, const trp_cpu_device *device)
{
    enum {
        PASSES,
        STEPS,
        USES,
        SLOTS,
        STREAMS,
        TABLES
    };
    const trp_area_program *counts = &c->program;
    const void *tables[] = {c->passes, c->steps, c->uses, c->slots, c->lowered.streams};
    const size_t sizes[] = {
        counts->pass_count * sizeof(trp_pass), c->step_count * sizeof(trp_area_step),
        c->use_count * sizeof(trp_area_use), counts->place_count * sizeof(trp_area_slot),
        counts->stream_count * sizeof(trp_area_stream)};
    uintptr_t size = sizeof(trp_area_program);
    for (int i = 0; i < TABLES; i++)
        carve(&size, sizes[i]);
    size = trp_cpu_round_up((int64_t)size, TRP_CACHE_LINE);
    trp_area_program *program = trp_cpu_alloc(device, size + c->constant_size);
    if (!program)
        return NULL;

    void *copies[TABLES];
    uintptr_t cursor = (uintptr_t)(program + 1);
    for (int i = 0; i < TABLES; i++)
        copies[i] = memcpy(carve(&cursor, sizes[i]), tables[i], sizes[i]);
    trp_pass *passes = copies[PASSES];
    for (trp_pass *pass = passes; pass < passes + counts->pass_count; pass++) {
        if (pass->steps)
            pass->steps = (trp_area_step *)copies[STEPS] + (pass->steps - c->steps);
        pass->uses = (trp_area_use *)copies[USES] + (pass->uses - c->uses);
        pass->reductions = (trp_area_step *)copies[STEPS] + (pass->reductions - c->steps);
    }
    write_constants(c, (char *)program + size);
    *program = *counts;
    program->kernel.device = device;
    program->passes = passes;
    program->steps = copies[STEPS];
    program->last_step = program->steps + TRP_MAX(c->step_count - 1, 0);
    program->slots = copies[SLOTS];
    program->streams = copies[STREAMS];
    program->constants = (char *)program + size;
    return program;
}

/* Only now is the size of the frame known, which goes in front of the rest. */
static void lay_out_worker(compiler *c)
{
    trp_area_program *program = &c->program;
    size_t frame_size = c->machine->frame_size + program->place_count * sizeof(trp_area_place);
    uint32_t start = trp_cpu_round_up((int64_t)frame_size, TRP_CACHE_LINE);
    for (trp_area_slot *slot = c->slots; slot < c->slots + program->place_count; slot++)
        if (slot->storage == TRP_STORAGE_UNIFORM || slot->storage == TRP_STORAGE_TEMPORARY)
            slot->offset += start;
    program->edge_offset = trp_cpu_round_up(start + program->worker_size, TRP_CACHE_LINE);
    program->worker_size = program->edge_offset + c->edge_size;
}

static void find_byte_outputs(compiler *c)
{
    for (int place = 1; place <= c->lowered.stream_count; place++) {
        trp_area_stream *stream = &c->lowered.streams[place - 1];
        stream->takes_bytes = stream->written && stream->size == 1 && stream->per_element;
        for (const trp_area_step *step = c->steps; step < c->steps + c->step_count; step++)
            stream->takes_bytes &= step->in != place && step->a != place && step->b != place &&
                                   (step->out != place || step->opcode != TRP_STEP_LANEWISE);
    }
}

static void list_streams(compiler *c)
{
    trp_area_program *program = &c->program;
    for (int i = 0; i < c->lowered.stream_count; i++) {
        const trp_area_stream *stream = &c->lowered.streams[i];
        *(stream->written ? &program->written_streams : &program->read_streams) |= (uint64_t)1 << i;
        if (stream->source == TRP_STREAM_RESULT)
            program->result_size = stream->size;
    }
}

static int tiny_vectors(const compiler *c)
{
    const trp_lowered *lowered = &c->lowered;
    for (trp_area_node *node = lowered->nodes; node < lowered->end; node++)
        if (node->role == TRP_NODE_REDUCE
                ? node->kind != TRP_KIND_F32
                : node->role == TRP_NODE_STREAM && lowered->streams[node->stream].written)
            return 0;
    return c->program.place_count > TRP_MAX_TINY_PLACES ? 0 : c->program.by_rows ? 4 : 2;
}

static bool only_copies(const compiler *c)
{
    const trp_area_stream *in = c->lowered.streams, *out = in + 1;
    const trp_area_step *step = c->passes[TRP_MAP_PASS].steps;
    if (c->lowered.by_rows || c->lowered.stream_count != 2 || c->step_count != 2 || !step ||
        step->in != 1 || step->out != 2 || in->source != TRP_STREAM_OPERAND || !in->per_element)
        return false;
    return (step->opcode == TRP_STEP_KEEP || step->function == c->machine->lanewise->copy_wide) &&
           (in->dtype == out->dtype || in->native || out->native);
}

trp_status trp_area_compile(const trp_cpu_device *device, const trp_launch *launch,
                            trp_area_program **out, trp_error *error)
{
    compiler c = {.machine = device->isa->machine};
    void *tables = trp_cpu_alloc(device, carve_tables(&c, 0, launch->area.length));
    if (!tables)
        return trp_cpu_fail_nomem(error);
    carve_tables(&c, (uintptr_t)tables, launch->area.length);

    trp_area_lower(c.machine->lanewise, launch, &c.lowered);
    c.program = (trp_area_program){
        .pass_count = c.lowered.pass_count,
        .stream_count = c.lowered.stream_count,
        .max_row_length = c.lowered.ordinals ? TRP_MAX_ORDINAL_ROW : MAX_ROW_LENGTH,
        .by_rows = c.lowered.by_rows,
        .binding_size = trp_area_binding_size(launch->area.rank, c.lowered.stream_count)};
    trp_area_place_lasting_values(&c);
    for (int pass = 0; pass < c.program.pass_count; pass++)
        trp_area_emit_pass(&c, pass);
    lay_out_worker(&c);
    find_byte_outputs(&c);
    list_streams(&c);
    c.program.copies = only_copies(&c);
    /* A copy that passes through the machine must keep every bit of a NaN. */
    trp_area_stream *streams = c.lowered.streams;
    if (c.program.copies && streams[0].size == 2 && streams[1].size == 2)
        streams[0].dtype = streams[1].dtype = TRP_U16;
    c.program.tiny_vectors = tiny_vectors(&c);

    *out = assemble(&c, device);
    trp_cpu_free(device, tables);
    return *out ? TRP_OK : trp_cpu_fail_nomem(error);
}
