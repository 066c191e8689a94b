#include "import/wire.h"

#include <pb_decode.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "file contents are used in place");

static _Noreturn void raise_damaged(trp_region *region)
{
    trp_raise(region, TRP_ERR_FORMAT, "the file is truncated or damaged, or is not ONNX");
}

uint64_t trp_take_number(trp_region *region, trp_bytes *numbers, pb_wire_type_t type)
{
    pb_istream_t stream = pb_istream_from_buffer(numbers->data, numbers->size);
    uint64_t bits = 0;
    bool decoded = type == PB_WT_VARINT  ? pb_decode_varint(&stream, &bits)
                   : type == PB_WT_32BIT ? pb_decode_fixed32(&stream, &bits)
                   : type == PB_WT_64BIT ? pb_decode_fixed64(&stream, &bits)
                                         : false;
    if (!decoded)
        raise_damaged(region);
    *numbers = trp_bytes_after(*numbers, numbers->size - stream.bytes_left);
    return bits;
}

bool trp_field_next(trp_field *field)
{
    if (!field->rest.size)
        return false;
    uint64_t key = trp_take_number(field->region, &field->rest, PB_WT_VARINT);
    if (key >> 3 == 0 || key > UINT32_MAX)
        raise_damaged(field->region);
    field->tag = (uint32_t)key >> 3;
    field->type = (pb_wire_type_t)(key & 7);

    if (field->type != PB_WT_STRING) {
        field->payload = field->rest;
        trp_take_number(field->region, &field->rest, field->type);
        field->payload.size -= field->rest.size;
        return true;
    }
    uint64_t size = trp_take_number(field->region, &field->rest, PB_WT_VARINT);
    if (size > field->rest.size)
        trp_raise(field->region, TRP_ERR_FORMAT,
                  "the file is truncated or damaged: a part of %llu bytes ends after %zu",
                  (unsigned long long)size, field->rest.size);
    field->payload = (trp_bytes){field->rest.data, size};
    field->rest = trp_bytes_after(field->rest, size);
    return true;
}

static trp_bytes payload_of_type(const trp_field *field, pb_wire_type_t type)
{
    if (field->type != type)
        raise_damaged(field->region);
    return field->payload;
}

int64_t trp_field_integer(const trp_field *field)
{
    trp_bytes number = payload_of_type(field, PB_WT_VARINT);
    return (int64_t)trp_take_number(field->region, &number, PB_WT_VARINT);
}

trp_bytes trp_field_bytes(const trp_field *field)
{
    return payload_of_type(field, PB_WT_STRING);
}

const char *trp_field_string(const trp_field *field)
{
    trp_bytes text = trp_field_bytes(field);
    if (!text.size)
        return "";
    return memcpy(trp_region_alloc(field->region, text.size + 1, 1), text.data, text.size);
}

trp_bytes trp_field_numbers(const trp_field *field, pb_wire_type_t type)
{
    return field->type == PB_WT_STRING ? field->payload : payload_of_type(field, type);
}

trp_string trp_field_text(const trp_field *field)
{
    const trp_bytes text = trp_field_bytes(field);
    return (trp_string){(const char *)text.data, text.size};
}

/* Its `tag` is 0 if there is none. */
static trp_field find_field(trp_region *region, trp_bytes message, uint32_t tag)
{
    trp_field found = {0};
    TRP_EACH_FIELD (field, region, message)
        if (field.tag == tag)
            found = field;
    return found;
}

const char *trp_find_string(trp_region *region, trp_bytes message, uint32_t tag)
{
    trp_field field = find_field(region, message, tag);
    return field.tag ? trp_field_string(&field) : "";
}

int64_t trp_find_integer(trp_region *region, trp_bytes message, uint32_t tag, int64_t absent)
{
    trp_field field = find_field(region, message, tag);
    return field.tag ? trp_field_integer(&field) : absent;
}

trp_ints trp_find_integers(trp_region *region, trp_bytes message, uint32_t tag)
{
    TRP_LIST(int64_t) found = {0};
    TRP_EACH_FIELD (field, region, message)
        if (field.tag == tag)
            for (trp_bytes rest = trp_field_numbers(&field, PB_WT_VARINT); rest.size;)
                TRP_PUSH(region, found, (int64_t)trp_take_number(region, &rest, PB_WT_VARINT));
    return (trp_ints){found.items, found.count};
}

trp_bytes trp_find_message(trp_region *region, trp_bytes message, uint32_t tag)
{
    trp_field field = find_field(region, message, tag);
    return field.tag ? trp_field_bytes(&field) : (trp_bytes){0};
}
