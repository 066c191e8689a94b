/* Writing a launch's GLSL. Sizes known at load become literals, and the others are read from the
 * launch's table, so a new shape compiles nothing. Position along axis N is the variable iN. */
#pragma once

#include "support.h"

/* A family's own words, then the phases, groups and closing groups, as in common.glsl. */
#define FAMILY_WORDS 4
#define PLANNED_WORDS (FAMILY_WORDS + 3)
/* Every stride of every operand, and the dims of the area and of a primitive's own operands. */
#define MAX_NUMBERS ((TRP_MAX_OPERANDS + 4) * TRP_MAX_RANK)
/* In place of an operand: the launch's area. */
#define AREA (-1)

/* The files in shaders/. */
extern const char trp_vk_common_glsl[], trp_vk_math_glsl[], trp_vk_rows_glsl[],
    trp_vk_product_glsl[], trp_vk_tiled_glsl[], trp_vk_direct_glsl[], trp_vk_vector_glsl[],
    trp_vk_scan_glsl[], trp_vk_runs_glsl[], trp_vk_encoded_glsl[];

/* A set, with bit N for axis N. */
typedef uint32_t trp_vk_axes;

static inline trp_vk_axes axes_between(int first, int end)
{
    return (1u << end) - (1u << first);
}

typedef struct trp_vk_number {
    enum {
        DIM,
        STRIDE,
        PAD
    } kind;
    int operand, axis;
} trp_vk_number;

int64_t trp_vk_value_of(const trp_launch *launch, trp_vk_number number);

typedef struct trp_vk_shader {
    const trp_allocator *heap;
    const trp_launch *launch;
    const struct trp_vk_options *limits;
    /* A kernel whose best method depends on sizes has two shaders, which share all but their text.
     * The family asks for the second while it writes the first. */
    bool wants_second, is_second;
    LIST(char) text;
    bool lacks_memory; /* The text is then incomplete. */
    const char *method;
    int64_t variant;
    size_t number_count;
    trp_vk_number numbers[MAX_NUMBERS];
} trp_vk_shader;

/* A short GLSL expression. */
typedef struct trp_vk_term {
    char text[48];
} trp_vk_term;

trp_vk_term trp_vk_format(const char *format, ...) PRINTF(1, 2);
trp_vk_term trp_vk_term_for(trp_vk_shader *shader, trp_vk_number number);
#define NUMBER(shader, ...) trp_vk_term_for(shader, (trp_vk_number){__VA_ARGS__}).text

void trp_vk_put(trp_vk_shader *shader, const char *format, ...) PRINTF(2, 3);

/* The library, and the functions loadN(position) and storeN(position, value) for each operand. */
void trp_vk_write_preamble(trp_vk_shader *shader);
/* Defines a macro for the product of some of the dims of `shape`, an operand or AREA. */
void trp_vk_define_count(trp_vk_shader *shader, const char *name, int shape, trp_vk_axes axes);
/* Declares the positions along `axes` for point number `point`. Consecutive points lie as close as
 * can be in the memory of the operand `guide`. */
void trp_vk_put_coordinates(trp_vk_shader *shader, const char *point, int shape, trp_vk_axes axes,
                            int guide);
/* The part of an operand's position that comes from `axes`. */
void trp_vk_put_position(trp_vk_shader *shader, int operand, trp_vk_axes axes);
/* Opens `work` for one thread at each point of `shape`. */
void trp_vk_begin_points(trp_vk_shader *shader, int shape, int guide);
/* Declares wN: where the element `tap` lies in the window. */
void trp_vk_put_taps(trp_vk_shader *shader);
/* Declares xN: where that element lies in operand 0, if `inside`. The positions of the result must
 * be declared. */
void trp_vk_put_window(trp_vk_shader *shader);
