/* A libFuzzer mutator for ONNX. It changes one field and keeps the lengths around it right, so that
 * most trials get past the reader and reach the compiler. */
#include "import/wire.h"
#include "ops/table.h"

#include <pb_encode.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_NUMBER_BYTES 10
#define MOST_GROWTH 16

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

typedef struct mutation {
    trp_region region;
    unsigned seed;
    trp_bytes file;
} mutation;

static size_t below(mutation *job, size_t bound)
{
    return (size_t)rand_r(&job->seed) % bound;
}

static int64_t awkward_number(mutation *job)
{
    if (below(job, 3))
        return (int64_t)below(job, 22) - 4;
    uint64_t near_a_power = ((uint64_t)1 << below(job, 64)) - below(job, 2);
    return (int64_t)(below(job, 4) ? near_a_power : -near_a_power);
}

static trp_bytes any_operator(mutation *job)
{
    size_t families = 1;
    while (trp_op_families[families])
        families++;
    const trp_op_family *family = trp_op_families[below(job, families)];
    const char *name = family->rows[below(job, family->count)].name;
    return (trp_bytes){(const uint8_t *)name, strlen(name)};
}

static trp_bytes mutate_leaf(mutation *job, trp_bytes leaf)
{
    uint8_t *copy = trp_region_alloc(&job->region, leaf.size + MOST_GROWTH, 1);
    memcpy(copy, leaf.data, leaf.size);
    if (trp_find_op("", (const char *)copy))
        return any_operator(job);
    if (leaf.size >= sizeof(int64_t) && below(job, 4)) {
        memcpy(copy + below(job, leaf.size / sizeof(int64_t)) * sizeof(int64_t),
               &(int64_t){awkward_number(job)}, sizeof(int64_t));
        return (trp_bytes){copy, leaf.size};
    }
    return (trp_bytes){copy, LLVMFuzzerMutate(copy, leaf.size, leaf.size + MOST_GROWTH)};
}

static void walk(void *field)
{
    while (trp_field_next(field))
        continue;
}

/* The field that holds `place` is dropped, doubled or changed. */
static trp_bytes mutate(mutation *job, trp_bytes message, const uint8_t *place)
{
    trp_field field = {&job->region, message};
    if (!message.size || trp_region_try(&job->region, walk, &field, NULL) != TRP_OK)
        return mutate_leaf(job, message);
    const uint8_t *start = message.data;
    for (field.rest = message; trp_field_next(&field) && field.rest.data <= place;)
        start = field.rest.data;

    size_t copies = below(job, 32) ? 1 : 2 * below(job, 2);
    trp_bytes payload = field.payload;
    if (copies == 1 && field.type == PB_WT_STRING)
        payload = mutate(job, payload, TRP_MAX(place, payload.data));
    else if (copies == 1 && field.type != PB_WT_VARINT)
        payload.data = mutate_leaf(job, payload).data;

    size_t room = message.size + 2 * (payload.size + 2 * (size_t)LARGEST_NUMBER_BYTES);
    uint8_t *result = trp_region_alloc(&job->region, room, 1);
    pb_ostream_t stream = pb_ostream_from_buffer(result, room);
    pb_write(&stream, message.data, (size_t)(start - message.data));
    for (size_t i = 0; i < copies; i++) {
        pb_encode_tag(&stream, field.type, field.tag);
        if (field.type == PB_WT_VARINT)
            pb_encode_varint(&stream, (uint64_t)awkward_number(job));
        else if (field.type == PB_WT_STRING)
            pb_encode_string(&stream, payload.data, payload.size);
        else
            pb_write(&stream, payload.data, payload.size);
    }
    pb_write(&stream, field.rest.data, field.rest.size);
    return (trp_bytes){result, stream.bytes_written};
}

static void mutate_file(void *context)
{
    mutation *job = context;
    job->file = mutate(job, job->file, job->file.data + below(job, job->file.size));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    mutation job = {{.heap = &trp_system_allocator}, seed, {data, size}};
    bool is_mutated = size > 0 && below(&job, 8) &&
                      trp_region_try(&job.region, mutate_file, &job, NULL) == TRP_OK &&
                      job.file.size <= room;
    if (is_mutated)
        memcpy(data, job.file.data, job.file.size);
    trp_region_release(&job.region);
    return is_mutated ? job.file.size : LLVMFuzzerMutate(data, size, room);
}
