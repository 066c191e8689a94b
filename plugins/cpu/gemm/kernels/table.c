/* One instruction set's microkernels, in order of preference, and its other inner loops. */
#include "families.h"
#include "gemm/kernels/encoded.h"

#define FLOATS (TRP_DTYPE_BIT(TRP_F32) | TRP_DTYPE_BIT(TRP_F16) | TRP_DTYPE_BIT(TRP_BF16))

#define SCALAR(dtype, size)                                                                       \
    .inputs = TRP_DTYPE_BIT(dtype), .weights = TRP_DTYPE_BIT(dtype), .sums = (dtype), .lanes = 1, \
    .panel_vectors = 32, .unit_depth = 1, .unit_bytes = (size), .pack_panel = trp_pack_panel,     \
    .multiply = trp_multiply_scalar

#ifdef TRP_X86
#define STORES_BYTES true
#else
#define STORES_BYTES false
#endif

#define ANY_INT8                                                                               \
    .inputs = TRP_DTYPE_BIT(TRP_U8) | TRP_DTYPE_BIT(TRP_I8), .weights = TRP_DTYPE_BIT(TRP_I8), \
    .sums = TRP_I32, .gathers_windows = true, .stores_bytes = STORES_BYTES

#define INT8                                                                        \
    ANY_INT8, .method = "int8", .lanes = TRP_LANES, .panel_vectors = PANEL_VECTORS, \
              .unit_depth = TRP_QUAD, .unit_bytes = 4, .header_bytes = 4,           \
              .pack_panel = TRP_ISA(int8_pack_panel), .row_multiple = 2, .scales_sums = true

/* Its header has room for the taps that fill the last quad. */
#define INT8_DEPTHWISE                                                                      \
    ANY_INT8, .method = "int8 depthwise", .is_depthwise = true, .lanes = TRP_VECTOR_BYTES,  \
              .panel_vectors = TRP_PACKED_EPILOGUE_COLUMNS / TRP_VECTOR_BYTES, .format = 2, \
              .unit_depth = 1, .unit_bytes = 1, .header_bytes = 4 + TRP_QUAD,               \
              .pack_panel = TRP_ISA(int8_depthwise_pack_panel),                             \
              .pack_rows = TRP_ISA(int8_list_taps), .row_unit_bytes = sizeof(void *),       \
              .row_multiple = 1

#define SCALED                                                                                 \
    .weights = FLOATS, .inputs = FLOATS, .sums = TRP_F32, .lanes = TRP_LANES, .unit_bytes = 4, \
    .row_unit_bytes = 4, .row_header_bytes = TRP_SCALED_ROW_TAIL, .row_multiple = 1

#define INT16                                                                                    \
    SCALED, .method = "int16", .panel_vectors = PANEL_VECTORS, .precision = TRP_PRECISION_FAST,  \
            .format = 3, .unit_depth = 2, .scaling = {TRP_WORTH_ROUNDING, TRP_INT16_MOST_DEPTH}, \
            .header_bytes = 4, .pack_panel = TRP_ISA(int16_pack_panel),                          \
            .pack_rows = TRP_ISA(int16_pack_rows), .packs_pixels = true

#define ENCODED                                                                               \
    .inputs = FLOATS, .weights = FLOATS, .sums = TRP_F32, .lanes = TRP_LANES,                 \
    .panel_vectors = ENCODED_VECTORS, .format = 4, .pack_codes = TRP_ISA(encoded_pack_panel), \
    .unpack_column = TRP_ISA(encoded_unpack_column), .row_unit_bytes = 4,                     \
    .row_header_bytes = sizeof(trp_row_header), .row_multiple = 2

#define ENCODED_INT16                                                                             \
    ENCODED, .method = "codes by int16", .precision = TRP_PRECISION_FAST, .code_bits = 2 | 4 | 8, \
             .unit_depth = 2, .pack_rows = TRP_ISA(encoded_int16_rows),                           \
             .row_span_bytes = sizeof(trp_span_tail)

#define ENCODED_INT8                                                                             \
    ENCODED, .method = "codes by int8", .precision = TRP_PRECISION_INT8, .unit_depth = TRP_QUAD, \
             .pack_rows = TRP_ISA(encoded_int8_rows), .row_span_bytes = sizeof(trp_span_tail)

const trp_microkernel TRP_ISA(microkernels)[] = {
#ifdef TRP_VNNI
    {ENCODED_INT8, .features = TRP_VNNI, .code_bits = 2 | 4 | 8,
     .multiply = TRP_ISA(encoded_int8_dot)},
    {ENCODED_INT8, .code_bits = 2 | 4, .longest_span = TRP_SPAN_IN_HALVES,
     .multiply = TRP_ISA(encoded_int8)},
    {ENCODED_INT16, .features = TRP_VNNI, .multiply = TRP_ISA(encoded_int16_vnni)},
#elif defined TRP_BYTE_DOTS
    {ENCODED_INT8, .features = TRP_BYTE_DOTS, .code_bits = 2 | 4,
     .multiply = TRP_ISA(encoded_int8_dot)},
#endif
#ifdef TRP_HAS_FAST_HALVES
    {ENCODED_INT16, .multiply = TRP_ISA(encoded_int16)},
#endif
    {ENCODED, .method = "codes", .code_bits = 2 | 4 | 8, .takes_levels = true, .unit_depth = 1,
     .pack_rows = TRP_ISA(encoded_copy_rows), .multiply = TRP_ISA(encoded_f32)},
#ifdef TRP_PAIRS
    {SCALED, .method = "paired int16", .panel_vectors = TRP_PAIRED_VECTORS, .blocks_depth = true,
     .features = TRP_PAIRS | TRP_VNNI, .precision = TRP_PRECISION_FAST,
     .scaling = {TRP_WORTH_PAIRING_INT16, TRP_INT16_MOST_DEPTH}, .format = 5,
     .pixels_beating_winograd = TRP_PAIRED_INT16_PIXELS, .unit_depth = 2, .header_bytes = 8,
     .pack_panel = TRP_ISA(paired_int16_pack_panel), .pack_rows = TRP_ISA(paired_int16_pack_rows),
     .multiply = TRP_ISA(paired_int16_multiply)},
#endif
#ifdef TRP_VNNI
    {INT16, .features = TRP_VNNI, .multiply = TRP_ISA(int16_multiply_vnni)},
#endif
#ifdef TRP_HAS_FAST_HALVES
    {INT16, .multiply = TRP_ISA(int16_multiply)},
#endif
#ifdef TRP_PAIRS
    {SCALED, .method = "paired", .panel_vectors = TRP_PAIRED_VECTORS, .blocks_depth = true,
     .widens = true, .features = TRP_PAIRS, .scaling = {TRP_WORTH_PAIRING, TRP_PAIRED_MOST_DEPTH},
     .format = 6, .unit_depth = 1, .header_bytes = 8, .pack_panel = TRP_ISA(paired_pack_panel),
     .pack_rows = TRP_ISA(paired_pack_rows), .multiply = TRP_ISA(paired_multiply)},
#endif
    {.inputs = FLOATS,
     .weights = FLOATS,
     .sums = TRP_F32,
     .lanes = TRP_LANES,
     .panel_vectors = PANEL_VECTORS,
     .unit_depth = 1,
     .unit_bytes = 4,
     .widens = true,
     .pack_panel = trp_pack_panel,
     .multiply = TRP_ISA(multiply),
     .multiply_dots = TRP_ISA(multiply_dots),
     .multiply_sweeping = TRP_ISA(multiply_sweeping)},
#ifdef TRP_VNNI
    {INT8_DEPTHWISE, .features = TRP_VNNI, .multiply = TRP_ISA(int8_depthwise_vnni)},
    {INT8, .features = TRP_VNNI, .format = 1, .pack_rows = TRP_ISA(int8_pack_rows),
     .row_unit_bytes = 4, .multiply = TRP_ISA(int8_multiply_vnni)},
#endif
    {INT8_DEPTHWISE, .multiply = TRP_ISA(int8_depthwise)},
    {INT8, .pack_rows = TRP_ISA(int8_widen_rows), .marks_units = TRP_MARKS_QUADS,
     .row_unit_bytes = 8 + 4 * TRP_MARKS_QUADS, .format = 7, .multiply = TRP_ISA(int8_multiply)},
    {SCALAR(TRP_F64, 8)},
    {SCALAR(TRP_I32, 4)},
    {SCALAR(TRP_I64, 8)},
    {0},
};

const trp_dense_routines TRP_ISA(dense_routines) = {
    .lanes = TRP_LANES,
    .panel_vectors = PANEL_VECTORS,
#if defined TRP_X86 || defined TRP_PORTABLE_LANES
    .has_fast_int16 = true,
#endif
    .copy = TRP_ISA(copy),
    .activate = TRP_ISA(activate),
    .requantize = TRP_ISA(requantize),
    .slide = TRP_ISA(slide),
    .pool_planar = TRP_ISA(pool_planar),
    .pool_separably = TRP_ISA(pool_separably),
    .pool_int8_line = TRP_ISA(pool_int8_line),
    .mark_channels = TRP_ISA(mark_channels),
    .winograd_input = TRP_ISA(winograd_input),
    .winograd_multiply = TRP_ISA(winograd_multiply),
    .winograd_round_filters = TRP_ISA(winograd_round_filters),
    .winograd_multiply_rounded = TRP_ISA(winograd_multiply_rounded),
    .winograd_widen_filters = TRP_ISA(winograd_widen_filters),
    .winograd_input_bytes = TRP_ISA(winograd_input_bytes),
    .winograd_output_sums = TRP_ISA(winograd_output_sums),
    .winograd_output = TRP_ISA(winograd_output),
    .line = &TRP_ISA(line_routines),
};
