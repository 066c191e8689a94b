/* Reading a literal's elements. In a file, those of under 8 bits are one stream of bits, the lowest
 * first. In memory, each has a byte. */
#pragma once

#include "graph/source.h"

/* `count` elements, of which the first is `first_bit` into the stream. */
void trp_unpack_bits(const uint8_t *stream, size_t first_bit, size_t bits, size_t count,
                     uint8_t *out);

/* Bytes `start` to `start + size` of its form in memory, from wherever it lies. */
TRP_MUST_USE trp_status trp_read_literal(const trp_literal *literal, size_t start, size_t size,
                                         void *out, trp_error *error);
