/* The machine's steps. The accumulator stays in registers, as the arguments of calls in tail
 * position. */
#include "area/frame.h"
#include "area/math.h"

#define PARAMETERS                                                                               \
    const trp_area_step *step, trp_area_place *places, ptrdiff_t x, ptrdiff_t way, vf v0, vf v1, \
        vf v2, vf v3, vf v4, vf v5, vf v6, vf v7
#define ACCUMULATOR                    \
    {                                  \
        v0, v1, v2, v3, v4, v5, v6, v7 \
    }
#define NEXT(v)                                                                              \
    ((trp_handler *)step[1].handlers[way])(step + 1, places, x, way, (v)[0], (v)[1], (v)[2], \
                                           (v)[3], (v)[4], (v)[5], (v)[6], (v)[7])

TRP_INLINE const trp_area_place *place_at(const trp_area_place *places, uint32_t offset)
{
    return (const trp_area_place *)((const char *)places + offset);
}

TRP_INLINE trp_area_block locate(const trp_area_place *places, uint32_t offset, bool uniform,
                                 ptrdiff_t x)
{
    const trp_area_place *place = place_at(places, offset);
    return uniform ? (trp_area_block){place->base} : trp_block_at(place, x);
}

/* For each k in order. */
TRP_INLINE char *next_vector(trp_area_block *block, int k)
{
    if (k % 2)
        return block->first + block->step;
    block->first += k > 0 ? block->pair : 0;
    /* The compiler would otherwise rework the addresses, and run out of registers. */
    if (!__builtin_constant_p(block->pair))
        __asm__("" : "+r"(block->first));
    return block->first;
}

TRP_INLINE void load_in(vf *v, const trp_area_step *step, const trp_area_place *places, ptrdiff_t x)
{
    if (!step->offsets.in)
        return;
    trp_area_block block = locate(places, step->offsets.in, false, x);
    EACH_VECTOR(k)
        v[k] = vf_load(next_vector(&block, k));
}

TRP_INLINE void store_out(const vf *v, const trp_area_step *step, const trp_area_place *places,
                          ptrdiff_t x)
{
    if (!step->offsets.out)
        return;
    trp_area_block block = locate(places, step->offsets.out, false, x);
    if (__builtin_expect(place_at(places, step->offsets.out)->across == 1, 0)) {
        EACH_VECTOR(k)
            vi_store_bytes(next_vector(&block, k), (vi)v[k]);
        return;
    }
    EACH_VECTOR(k)
        vf_store(next_vector(&block, k), v[k]);
}

#define HANDLER(name, form, expression)                                                      \
    static const trp_area_step *name(PARAMETERS)                                             \
    {                                                                                        \
        vf block[] = ACCUMULATOR;                                                            \
        load_in(block, step, places, x);                                                     \
        trp_area_block as = locate(places, step->offsets.a, (form)&TRP_FORM_UNIFORM_A, x);   \
        trp_area_block bs = locate(places, step->offsets.b, (form)&TRP_FORM_UNIFORM_B, x);   \
        EACH_VECTOR(k) {                                                                     \
            __attribute__((unused)) const vf v = block[k], a = vf_load(next_vector(&as, k)), \
                                             b = vf_load(next_vector(&bs, k));               \
            block[k] = expression;                                                           \
        }                                                                                    \
        store_out(block, step, places, x);                                                   \
        return NEXT(block);                                                                  \
    }

/* Unused operands count as uniform, so that no address is worked out for them. */
#define DEFINE_UNARY(name, expression) HANDLER(step_##name, 3, expression)
#define DEFINE_BINARY(name, expression) \
    HANDLER(step_##name, 2, expression) \
    HANDLER(step_##name##_a, 3, expression)
#define DEFINE_TERNARY(name, expression)    \
    HANDLER(step_##name, 0, expression)     \
    HANDLER(step_##name##_a, 1, expression) \
    HANDLER(step_##name##_b, 2, expression) \
    HANDLER(step_##name##_ab, 3, expression)

UNARY_STEPS(DEFINE_UNARY)
BINARY_STEPS(DEFINE_BINARY)
TERNARY_STEPS(DEFINE_TERNARY)

static trp_area_frame *frame_of(trp_area_place *places)
{
    return (trp_area_frame *)((char *)places - offsetof(trp_area_frame, places));
}

/* Of a block in pairs, the first or the second of each. */
TRP_INLINE trp_vectors evenly_spaced(const trp_area_frame *frame, int place, ptrdiff_t x, int which)
{
    const trp_area_block block = trp_block_at(&frame->places[place], x);
    return (trp_vectors){trp_vector_of(block, which), frame->paired ? block.pair : block.step};
}

__attribute__((noinline)) static void call_lanewise(const trp_area_step *step,
                                                    const trp_area_frame *frame, ptrdiff_t x)
{
    for (int which = 0; which <= frame->paired; which++) {
        const trp_vectors from[] = {evenly_spaced(frame, step->in, x, which),
                                    evenly_spaced(frame, step->a, x, which),
                                    evenly_spaced(frame, step->b, x, which)};
        step->function(evenly_spaced(frame, step->out, x, which), from,
                       frame->vectors >> frame->paired);
    }
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static const trp_area_step *step_LANEWISE(PARAMETERS)
{
    call_lanewise(step, frame_of(places), x);
    const vf lost[TRP_BLOCK_VECTORS] = {0};
    return NEXT(lost);
}

static const trp_area_step *step_PAUSE(PARAMETERS)
{
    const vf block[] = ACCUMULATOR;
    EACH_VECTOR(k)
        frame_of(places)->paused[k] = block[k];
    return step + 1;
}

static const trp_area_step *step_END(PARAMETERS)
{
    return NULL;
}

#define ANY(handler) ((trp_any_handler *)(handler))
#define ONE_FORM(name, ...) [TRP_STEP_##name] = {ANY(step_##name)},
#define TWO_FORMS(name, ...) [TRP_STEP_##name] = {ANY(step_##name), ANY(step_##name##_a)},
#define FOUR_FORMS(name, ...)                                                          \
    [TRP_STEP_##name] = {ANY(step_##name), ANY(step_##name##_a), ANY(step_##name##_b), \
                         ANY(step_##name##_ab)},

// clang-format off
trp_any_handler *const TRP_ISA(handlers)[TRP_STEP_COUNT][TRP_FORM_COUNT] = {
    UNARY_STEPS(ONE_FORM)
    BINARY_STEPS(TWO_FORMS)
    TERNARY_STEPS(FOUR_FORMS)
    ONE_FORM(LANEWISE)
    ONE_FORM(PAUSE)
    ONE_FORM(END)
};
// clang-format on
