/* Constant matrices that stay quantised: see trp_encoding in plugin.h. */
#pragma once

#include "graph/build.h"

/* A matrix [lines, length] as a model gives it: (code - zero point) * scale, with a scale and a
 * zero point for each block of a line. */
typedef struct trp_quantized {
    int64_t length, block_size;
    trp_value codes;  /* Bytes [lines, ...]. */
    int bits;         /* Of each code in a byte. If 8, their type may be signed, or narrow. */
    bool high_first;  /* The first code of a byte is in its high bits. */
    trp_value scales; /* Floats [lines, blocks]. */
    /* Floats [lines, blocks], or bytes that are packed as the codes are. If NULL, `zero_point`. */
    trp_value zero_points;
    int zero_point;
    const float *levels; /* What 16 codes stand for, in place of any zero point; or NULL. */
} trp_quantized;

/* Whether its parts are constants that are not empty, in blocks that an encoding can have. */
bool trp_can_encode(const trp_quantized *matrix);
/* Its transpose, as f32 [length, lines]. The only uses of that are, just as it is, as the second
 * operand of trp_matmul, and as the table of trp_gather with an index whose last dim is 1. */
trp_value trp_encode(const trp_quantized *matrix);

/* A constant with the elements that an encoded one stands for, at the same positions. */
struct trp_storage *trp_decoded(trp_graph *graph, const struct trp_storage *encoded);
