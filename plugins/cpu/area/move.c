/* Moves elements between views: strided, repeated, transposed, widened or narrowed. */
#include "area/frame.h"
#include "half.h"

/* Converts one element, or one vector's worth of adjacent ones. */
typedef void convert_fn(char *to, const char *from);

TRP_INLINE void move(const trp_area_view *to, const trp_area_view *from, int64_t rows,
                     int64_t columns, int to_size, int from_size, convert_fn *one, convert_fn *many)
{
    trp_area_view target = *to, source = *from;
    if (target.down == columns * target.across && source.down == columns * source.across) {
        columns *= rows;
        rows = 1;
    } else if (columns < 4 && rows > columns) {
        /* The longer loop goes inside. */
        target = (trp_area_view){target.base, target.down, target.across};
        source = (trp_area_view){source.base, source.down, source.across};
        const int64_t longer = rows;
        rows = columns;
        columns = longer;
    }
    if (to_size == 4 && columns == TRP_LANES && target.across == 4 && source.across == 0) {
        for (int64_t row = 0; row < rows; row++) {
            uint32_t value[2];
            one((char *)value, trp_advance(source.base, row * source.down));
            vf_store(target.base + row * target.down, (vf)((vu){0} + *value));
        }
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        char *t = target.base + row * target.down;
        const char *s = trp_advance(source.base, row * source.down);
        int64_t left = columns;
        if (target.across == to_size && source.across == from_size) {
            for (; left >= TRP_LANES; left -= TRP_LANES) {
                many(t, s);
                t += TRP_LANES * to_size;
                s = trp_advance(s, TRP_LANES * from_size);
            }
            if (left > 0 && columns > TRP_LANES) {
                many(t + (left - TRP_LANES) * to_size,
                     trp_advance(s, (left - TRP_LANES) * from_size));
                continue;
            }
        } else if (target.across == to_size && source.across == 0 && to_size >= 4) {
            uint32_t words[2] = {0};
            one((char *)words, s);
            const vf repeated = trp_repeat(words[0], words[to_size / 8]);
            for (; left * to_size >= TRP_VECTOR_BYTES; left -= TRP_VECTOR_BYTES / to_size) {
                vf_store(t, repeated);
                t += TRP_VECTOR_BYTES;
            }
        }
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < left; i++)
            one(t + i * target.across, trp_advance(s, i * source.across));
    }
}

#define ONE(name, target, source, expression)              \
    TRP_INLINE void name##_one(char *to, const char *from) \
    {                                                      \
        source a;                                          \
        memcpy(&a, from, sizeof a);                        \
        target result = (target)(expression);              \
        memcpy(to, &result, sizeof result);                \
    }
/* The local arrays let the compiler see that nothing overlaps. */
#define MANY(name, target, source)                             \
    TRP_INLINE void name##_many(char *to, const char *from)    \
    {                                                          \
        source in[TRP_LANES];                                  \
        target out[TRP_LANES];                                 \
        memcpy(in, from, sizeof in);                           \
        for (int lane = 0; lane < TRP_LANES; lane++)           \
            name##_one((char *)&out[lane], (char *)&in[lane]); \
        memcpy(to, out, sizeof out);                           \
    }
#define MOVE(name, target, source)                                                              \
    static void name(const trp_area_view *to, const trp_area_view *from, int64_t rows,          \
                     int64_t columns)                                                           \
    {                                                                                           \
        move(to, from, rows, columns, sizeof(target), sizeof(source), name##_one, name##_many); \
    }
#define CONVERT(name, target, source, expression) \
    ONE(name, target, source, expression) MANY(name, target, source) MOVE(name, target, source)
#define COPY(name, type)                                                                   \
    ONE(name, type, type, a)                                                               \
    TRP_INLINE void name##_many(char *to, const char *from)                                \
    {                                                                                      \
        typedef type lanes                                                                 \
            __attribute__((vector_size(TRP_LANES * sizeof(type)), aligned(1), may_alias)); \
        *(lanes *)to = *(const lanes *)from;                                               \
    }                                                                                      \
    MOVE(name, type, type)

COPY(copy_1, uint8_t)
COPY(copy_2, uint16_t)
COPY(copy_4_by_rows, uint32_t)
COPY(copy_8, uint64_t)
CONVERT(load_u32, int64_t, uint32_t, a)

CONVERT(store_16, uint16_t, uint32_t, a)
CONVERT(store_u32, uint32_t, uint64_t, a)
CONVERT(store_bf16, uint16_t, float, trp_bf16_from_float(a))

/* Compilers do not find these instructions by themselves. */
#ifdef __AVX2__
#define WIDEN(name, source, shift, instruction)                                                   \
    ONE(name, uint32_t, source, (uint32_t)a << (shift))                                           \
    TRP_INLINE void name##_many(char *to, const char *from)                                       \
    {                                                                                             \
        long long __attribute__((vector_size(TRP_MAX(TRP_LANES * sizeof(source), 16)))) in = {0}; \
        memcpy(&in, from, TRP_LANES * sizeof(source));                                            \
        vf_store(to, (vf)((vu)TRP_X86(instruction)(in) << (shift)));                              \
    }                                                                                             \
    MOVE(name, uint32_t, source)
#else
#define WIDEN(name, source, shift, instruction) \
    CONVERT(name, uint32_t, source, (uint32_t)a << (shift))
#endif

WIDEN(load_u8, uint8_t, 0, cvtepu8_epi32)
WIDEN(load_i8, int8_t, 0, cvtepi8_epi32)
WIDEN(load_u16, uint16_t, 0, cvtepu16_epi32)
WIDEN(load_i16, int16_t, 0, cvtepi16_epi32)
WIDEN(load_bf16, uint16_t, 16, cvtepu16_epi32)

ONE(store_8, uint8_t, uint32_t, a)

TRP_INLINE void store_8_many(char *to, const char *from)
{
    vi_store_bytes(to, (vi)vf_load(from));
}

MOVE(store_8, uint8_t, uint32_t)

ONE(load_f16, float, uint16_t, trp_f16_to_float(a))
ONE(store_f16, uint16_t, float, trp_f16_from_float(a))
#ifdef TRP_F16_VECTORS
TRP_INLINE void load_f16_many(char *to, const char *from)
{
    vh halves;
    memcpy(&halves, from, sizeof halves);
    vf_store(to, vf_from_f16(halves));
}

TRP_INLINE void store_f16_many(char *to, const char *from)
{
    vh halves = vf_to_f16(vf_load(from));
    memcpy(to, &halves, sizeof halves);
}
#else
MANY(load_f16, float, uint16_t)
MANY(store_f16, uint16_t, float)
#endif
MOVE(load_f16, float, uint16_t)
MOVE(store_f16, uint16_t, float)

TRP_INLINE void load_position_one(char *to, const char *from)
{
    int64_t position = (intptr_t)from;
    memcpy(to, &position, sizeof position);
}

TRP_INLINE void load_position_many(char *to, const char *from)
{
    for (int lane = 0; lane < TRP_LANES; lane++)
        load_position_one(to + lane * sizeof(int64_t), trp_advance(from, lane));
}

MOVE(load_position, int64_t, uint8_t)

TRP_INLINE void load_ordinal_one(char *to, const char *from)
{
    uint32_t ordinal = (uint32_t)(uintptr_t)from + TRP_ORDINAL_BIAS;
    memcpy(to, &ordinal, sizeof ordinal);
}

TRP_INLINE void load_ordinal_many(char *to, const char *from)
{
    vf_store(to, (vf)((vu)vi_iota() + ((uint32_t)(uintptr_t)from + TRP_ORDINAL_BIAS)));
}

MOVE(load_ordinal, uint32_t, uint8_t)

/* ---- Transposes of 32-bit elements. Lines are dense; `pitch` is between lines, in bytes. ---- */

typedef struct lines {
    char *base;
    ptrdiff_t pitch;
} lines;

/* Of `count` lines of `length`, both at most a vector's lanes. Unless it is `exact`, it reads and
 * writes whole vectors. */
TRP_INLINE void transpose_square(lines to, lines from, int count, int length, bool exact)
{
    vf square[TRP_LANES];
    TRP_UNROLL
    for (int i = 0; i < TRP_LANES; i++)
        square[i] = i >= count ? (vf){0}
                    : exact    ? vf_load_part(from.base + i * from.pitch, length)
                               : vf_load(from.base + i * from.pitch);
    vf_transpose(square);
    TRP_UNROLL
    for (int i = 0; i < TRP_LANES; i++) {
        if (i == length)
            return;
        if (exact)
            vf_store_part(to.base + i * to.pitch, square[i], count);
        else
            vf_store(to.base + i * to.pitch, square[i]);
    }
}

/* Deals `ways` adjacent vectors out to as many lines, or gathers them back. */
TRP_INLINE void deal(lines dealt, char *dense, int64_t length, int ways, bool back)
{
    for (int64_t next = 0; next < length; next += TRP_LANES) {
        const int64_t at = TRP_MIN(next, length - TRP_LANES);
        char *mixed = dense + at * ways * 4, *apart = dealt.base + at * 4;
        vf in[4];
        TRP_UNROLL
        for (int i = 0; i < ways; i++)
            in[i] = vf_load(back ? apart + i * dealt.pitch : mixed + i * TRP_VECTOR_BYTES);
        TRP_UNROLL
        for (int i = 0; i < ways; i++) {
            vi position = back ? vi_iota() + i * TRP_LANES : vi_iota() * ways + i;
            vi vector = back ? position % ways : position / TRP_LANES;
            vi lane = back ? position / ways : position;
            vf out = vf_permute(in[0], lane);
            TRP_UNROLL
            for (int j = 1; j < ways; j++)
                out = vf_select(vector == j, vf_permute(in[j], lane), out);
            vf_store(back ? mixed + i * TRP_VECTOR_BYTES : apart + i * dealt.pitch, out);
        }
    }
}

/* Returns whether it could. */
TRP_INLINE bool deal_few_ways(lines dealt, lines dense, int64_t length, int64_t ways, bool back)
{
    if (dense.pitch != ways * 4 || length < TRP_LANES)
        return false;
    if (ways == 2)
        deal(dealt, dense.base, length, 2, back);
    else if (ways == 3)
        deal(dealt, dense.base, length, 3, back);
    else if (ways == 4 && TRP_LANES > 4)
        deal(dealt, dense.base, length, 4, back);
    else
        return false;
    return true;
}

/* Whether a whole vector at any of a square's lines, from `first` on, stays within the lines. */
TRP_INLINE bool has_room(lines all, int64_t length, int64_t first, int64_t count)
{
    return length >= TRP_LANES || (all.pitch == length * 4 && first + 2 * TRP_LANES <= count);
}

/* `from` has `count` lines of `length`. A square that would stick out is moved back. */
static void transpose(lines to, lines from, int64_t count, int64_t length)
{
    if (deal_few_ways(to, from, count, length, false) ||
        deal_few_ways(from, to, length, count, true))
        return;
    const int height = (int)TRP_MIN(count, TRP_LANES), width = (int)TRP_MIN(length, TRP_LANES);
    if (height * width <= TRP_LANES * TRP_LANES / 4) {
        copy_4_by_rows(&(trp_area_view){to.base, 4, to.pitch},
                       &(trp_area_view){from.base, from.pitch, 4}, length, count);
        return;
    }
    for (int64_t x = 0; x < length; x += TRP_LANES) {
        for (int64_t y = 0; y < count; y += TRP_LANES) {
            const int64_t line = TRP_MIN(y, count - height), column = TRP_MIN(x, length - width);
            const lines t = {to.base + column * to.pitch + line * 4, to.pitch};
            const lines f = {from.base + line * from.pitch + column * 4, from.pitch};
            if (height * width == TRP_LANES * TRP_LANES)
                transpose_square(t, f, TRP_LANES, TRP_LANES, false);
            else if (has_room(from, length, line, count) && has_room(to, count, column, length))
                transpose_square(t, f, height, width, false);
            else
                transpose_square(t, f, height, width, true);
        }
    }
}

static void copy_4(const trp_area_view *to, const trp_area_view *from, int64_t rows,
                   int64_t columns)
{
    /* Repeating each element a few times is a transpose of identical lines. */
    bool crossed = rows > 1 && columns > 1 && to->across != from->across &&
                   (from->across != 0 || columns <= 4);
    if (crossed && to->across == 4 && from->down == 4)
        transpose((lines){to->base, to->down}, (lines){from->base, from->across}, columns, rows);
    else if (crossed && to->down == 4 && from->across == 4)
        transpose((lines){to->base, to->across}, (lines){from->base, from->down}, rows, columns);
    else
        copy_4_by_rows(to, from, rows, columns);
}

trp_move_fn *const TRP_ISA(copiers)[] = {[1] = copy_1, [2] = copy_2, [4] = copy_4, [8] = copy_8};

trp_move_fn *const TRP_ISA(loaders)[] = {[TRP_POSITION_DTYPE] = load_position,
                                         [TRP_ORDINAL_DTYPE] = load_ordinal,
                                         [TRP_BOOL] = load_u8,
                                         [TRP_U8] = load_u8,
                                         [TRP_I8] = load_i8,
                                         [TRP_U16] = load_u16,
                                         [TRP_I16] = load_i16,
                                         [TRP_F16] = load_f16,
                                         [TRP_BF16] = load_bf16,
                                         [TRP_U32] = load_u32,
                                         [TRP_I32] = copy_4,
                                         [TRP_F32] = copy_4,
                                         [TRP_U64] = copy_8,
                                         [TRP_I64] = copy_8,
                                         [TRP_F64] = copy_8};

trp_move_fn *const TRP_ISA(storers)[] = {
    [TRP_BOOL] = store_8, [TRP_U8] = store_8,    [TRP_I8] = store_8,      [TRP_U16] = store_16,
    [TRP_I16] = store_16, [TRP_F16] = store_f16, [TRP_BF16] = store_bf16, [TRP_U32] = store_u32,
    [TRP_I32] = copy_4,   [TRP_F32] = copy_4,    [TRP_U64] = copy_8,      [TRP_I64] = copy_8,
    [TRP_F64] = copy_8};
