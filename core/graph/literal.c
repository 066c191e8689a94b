#include "graph/literal.h"

#include "tensor/dtype.h"

#include <string.h>

#define ELEMENTS_AT_ONCE ((size_t)16 << 10)

void trp_unpack_bits(const uint8_t *stream, size_t first_bit, size_t bits, size_t count,
                     uint8_t *out)
{
    for (size_t i = 0, at = first_bit; i < count; i++, at += bits) {
        const unsigned pair = stream[at / 8] | (unsigned)stream[(at + bits - 1) / 8] << 8;
        out[i] = (uint8_t)(pair >> at % 8 & ((1U << bits) - 1));
    }
}

trp_status trp_read_literal(const trp_literal *literal, size_t start, size_t size, void *out,
                            trp_error *error)
{
    if (literal->data) {
        memcpy(out, (const char *)literal->data + start, size);
        return TRP_OK;
    }
    const size_t bits = (size_t)trp_dtype_bits(literal->dtype);
    if (bits >= 8)
        return trp_read_input_file(literal->file, literal->offset + start, size, out, error);
    for (size_t done = 0; done < size; done += ELEMENTS_AT_ONCE) {
        const size_t count = TRP_MIN(size - done, ELEMENTS_AT_ONCE), at = (start + done) * bits;
        uint8_t stream[ELEMENTS_AT_ONCE];
        const trp_status status =
            trp_read_input_file(literal->file, literal->offset + at / 8,
                                (at % 8 + count * bits + 7) / 8, stream, error);
        if (status != TRP_OK)
            return status;
        trp_unpack_bits(stream, at % 8, bits, count, (uint8_t *)out + done);
    }
    return TRP_OK;
}
