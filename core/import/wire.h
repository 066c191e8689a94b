/* Walking a protobuf message in place. Malformed bytes raise in the region. */
#pragma once

#include "graph/source.h"
#include "import/file.h"

#include <pb.h>

typedef struct trp_field {
    trp_region *region;
    trp_bytes rest; /* The fields after this one. */
    uint32_t tag;
    pb_wire_type_t type;
    trp_bytes payload; /* Without its length, if it has one. */
} trp_field;

#define TRP_EACH_FIELD(field, region, message) \
    for (trp_field field = {region, message}; trp_field_next(&field);)

bool trp_field_next(trp_field *field);

int64_t trp_field_integer(const trp_field *field);
trp_bytes trp_field_bytes(const trp_field *field);
const char *trp_field_string(const trp_field *field);
/* In place. */
trp_string trp_field_text(const trp_field *field);

/* Of the last field with this number, as protobuf has it. With none: "", `absent`, or no data. */
const char *trp_find_string(trp_region *region, trp_bytes message, uint32_t tag);
int64_t trp_find_integer(trp_region *region, trp_bytes message, uint32_t tag, int64_t absent);
trp_bytes trp_find_message(trp_region *region, trp_bytes message, uint32_t tag);
/* Of all the fields with this number, packed or not. */
trp_ints trp_find_integers(trp_region *region, trp_bytes message, uint32_t tag);

/* The encoded numbers in one field of a repeated scalar, packed or not. */
trp_bytes trp_field_numbers(const trp_field *field, pb_wire_type_t type);
/* Removes the first number, and returns its bits. */
uint64_t trp_take_number(trp_region *region, trp_bytes *numbers, pb_wire_type_t type);
