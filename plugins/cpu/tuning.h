/* The thresholds by which methods are chosen and work is cut up, each with its reason. Cycles are
 * rough, and only compared with each other. Limits that accuracy depends on are not tuning: they
 * stay beside their code. */
#pragma once

#include "cpu.h"

/* ---- Workers ---- */

/* Less work than this is over before another worker could join in. */
#define TRP_TASK_CYCLES 4000
/* More tasks than workers let a fast one take over from a slow one. But it starts with cold caches,
 * so that pays only when each worker has this many tasks' worth. */
#define TRP_TASKS_PER_WORKER 4
#define TRP_LONG_LAUNCH_TASKS 128
/* Workers that are busy for this share of a launch gain less from a finer cut than it costs. */
#define TRP_EVEN_ENOUGH 0.9
/* Often enough to stop within a fraction of a millisecond, and too seldom to cost anything. */
#define TRP_CYCLES_BETWEEN_CHECKPOINTS 100000

/* How many pieces of this much work would each be worth a worker. */
static inline int64_t trp_tasks_worth(double cycles)
{
    return (int64_t)TRP_MIN(cycles / TRP_TASK_CYCLES, INT32_MAX);
}

/* How many tasks to aim for. */
static inline int64_t trp_task_goal(const trp_cpu_device *device, double cycles)
{
    const int64_t workers = (int64_t)device->pool.workers, worth = trp_tasks_worth(cycles);
    if (workers == 1 || worth < workers)
        return TRP_MAX(TRP_MIN(worth, workers), 1);
    return workers * (worth < TRP_LONG_LAUNCH_TASKS * workers ? 1 : TRP_TASKS_PER_WORKER);
}

/* ---- Caches ---- */

/* What stays in a first-level cache of 32 KiB while other operands stream through it. */
#define TRP_NEAR_BYTES (24 << 10)

/* Two operands' blocks share the second-level cache. The other figures here were measured with
 * blocks of 256 KiB, so a larger cache does not enlarge them. */
static inline int64_t trp_block_bytes_for(int64_t cache_bytes)
{
    return cache_bytes > 0 ? TRP_MIN(TRP_MAX(cache_bytes / 2, 64 << 10), 256 << 10) : 256 << 10;
}

/* ---- Products ---- */

/* Six rows of sums leave just enough registers for a row of B and an element of A. */
#define TRP_TILE_ROWS 6
/* With one vector of columns, six sums would each wait for their last multiply-add. */
#define TRP_NARROW_TILE_ROWS 8
/* Enough rows to repay fetching a block of weights; few enough for their offsets to be local. */
#define TRP_MIN_BLOCK_ROWS (9 * TRP_TILE_ROWS)
#define TRP_MAX_BLOCK_ROWS (24 * TRP_TILE_ROWS)
/* With fewer, a worker could not read all of the weights as fast as it multiplies. Weights of
 * more than so many blocks come from memory, and need twice as many. */
#define TRP_ROWS_WORTH_A_WORKER 24
#define TRP_CACHED_WEIGHT_BLOCKS 8
#define TRP_ROWS_WORTH_A_WORKER_FROM_MEMORY 48
/* Streaming the weights takes as long as multiplying this many rows by them. */
#define TRP_ROWS_AS_LONG_AS_STREAMING 6
/* A cut for the sake of balance stops at these: lower tasks reread the weights too often, and more
 * of them only add overhead. */
#define TRP_MIN_TASK_ROWS (2 * TRP_TILE_ROWS)
#define TRP_MOST_TASKS_PER_WORKER (2 * TRP_TASKS_PER_WORKER)
/* Rounding blocks up to whole tiles shortens the last one. That unbalances the workers unless the
 * blocks are this high, and this many. */
#define TRP_ROWS_WORTH_WHOLE_TILES (4 * TRP_TILE_ROWS)
#define TRP_BLOCKS_WORTH_WHOLE_TILES 8
/* Rows that are read in place may fill so many blocks of cache, as the weights only pass through.
 */
#define TRP_INPUT_BLOCKS 2
/* A run-time B that is wider is read along its rows, since a panel at a time would stride too far.
 */
#define TRP_PANELS_WORTH_SWEEPING 4
/* With fewer rows, packing a block of a run-time B costs more than its strides do. */
#define TRP_ROWS_WORTH_PACKING (4 * TRP_TILE_ROWS)
/* With this many, the tasks would each pack a run-time B several times over. */
#define TRP_ROWS_WORTH_PACKING_WHOLE 256
/* The area machine likes long rows, from a tile that is still in a near cache. */
#define TRP_EPILOGUE_COLUMNS 256
/* What starting and finishing a vector of sums costs, in multiply-adds. */
#define TRP_EPILOGUE_STEPS 4
#define TRP_PACKED_EPILOGUE_STEPS 8
/* For microkernels that pack A: a tile of sums stays in the first-level cache until its epilogue
 * has run, and so do the packed rows if they can. Fewer rows would not repay reading the weights.
 */
#define TRP_PACKED_EPILOGUE_COLUMNS 192
#define TRP_PACKED_SUMS_BYTES (18 << 10)
#define TRP_PACKED_ROWS_BYTES (32 << 10)
#define TRP_MIN_PACKED_ROWS 24
/* On a shorter sum of bytes, looking for padding to leave out costs what it saves. */
#define TRP_QUADS_WORTH_SKIPPING 128
/* With more quads that could saturate, sorting them out costs more than the others save. */
#define TRP_MOST_MARKED_PERCENT 55
/* A tile of few bytes takes so little time that a block needs this many to repay its start. */
#define TRP_MAX_BYTE_BLOCK_ROWS (4 * TRP_MAX_BLOCK_ROWS)
/* The least columns, depth and weights. Rounding a row to 16 bits costs about what it saves on
 * fewer columns; scaling the sums, what it saves over less depth; and finding a row's scale, what
 * it saves on fewer weights. Pairing has corrections to find as well, and in f32 saves less. */
#define TRP_WORTH_ROUNDING 24, 24, 2048
#define TRP_WORTH_PAIRING_INT16 64, 96, 0
#define TRP_WORTH_PAIRING 128, 128, 0
/* Rounding each pixel once, and not once for each window, costs a scaling of the sums at each tap.
 * That pays with this many channels, if a block of this many windows uses a pixel this often. */
#define TRP_CHANNELS_WORTH_A_SCALE 16
#define TRP_PIXEL_BLOCK_ROWS (16 * TRP_TILE_ROWS)
#define TRP_USES_WORTH_A_SCALE 2
/* Paired products take a block of weights for many rows, and fetch the next block meanwhile. */
#define TRP_PAIRED_BLOCK_ROWS (16 * TRP_TILE_ROWS)
#define TRP_PAIRED_AHEAD_BYTES (24 << 10)
/* Two tiles of short rows are over before the next can come from memory. */
#define TRP_ROWS_AHEAD_BYTES (8 << 10)
/* Codes come from memory, whose delay is about this many bytes of one core's stream. Much more
 * would be evicted from the first-level cache before its use. */
#define TRP_CODES_AHEAD_BYTES (12 << 10)
/* A task with no more results than this asks for their lines at once, and they stay in cache. */
#define TRP_FETCHED_RESULTS (8 << 10)
/* For one element of an encoded table that is gathered. */
#define TRP_UNPACK_CYCLES 4
/* On a line of so many blocks of rows, copying those at its ends costs less than copying it all. */
#define TRP_BLOCKS_IN_A_LONG_LINE 4
/* An input this small can be requested all at once, without filling the queue of cache misses. */
#define TRP_SMALL_INPUT_BYTES (4 << 10)
/* A piece of an input that is being transposed stays in the first-level cache with its copy. */
#define TRP_STAGED_BYTES_AT_ONCE (16 << 10)
/* For one vector: a core does two multiply-adds a cycle, and a transpose takes several shuffles. */
#define TRP_FMA_CYCLES 0.5
#define TRP_TRANSPOSE_CYCLES 6

/* For one dot product that has k along the lanes: two loads a vector, then a sum across lanes. */
static inline double trp_dot_cycles(int64_t depth, int64_t lanes)
{
    return 2 * (double)trp_cpu_ceil_div(depth, lanes) + 16;
}

/* ---- Winograd's method, in two dimensions and along a line ---- */

/* Weights are transformed anew for each block, which fewer tiles would not repay. The upper limits
 * bound the arrays that describe a block. */
#define TRP_WINOGRAD_MIN_BLOCK_TILES 24
#define TRP_WINOGRAD_MAX_BLOCK_TILES 96
#define TRP_LINE_MAX_BLOCK_TILES 72
/* Products of bytes are so short that they wait for the second-level cache if a block fills it. */
#define TRP_WINOGRAD_BYTE_BLOCK_TILES 28
/* For one vector of channels. Its multiply-adds wait on memory more than the direct method's. */
#define TRP_WINOGRAD_FMA_CYCLES 0.6
#define TRP_WINOGRAD_INPUT_CYCLES 110
#define TRP_WINOGRAD_WEIGHT_CYCLES 70
#define TRP_WINOGRAD_OUTPUT_CYCLES 130
/* Its guard, its transform, and the moving of lines between the workers that share it. */
#define TRP_WINOGRAD_SHARED_TILE_CYCLES 250
#define TRP_LINE_INPUT_CYCLES 18
#define TRP_LINE_WEIGHT_CYCLES 14
#define TRP_LINE_OUTPUT_CYCLES 40
#define TRP_LINE_GUARD_CYCLES 40 /* For a tile. */
/* The estimates are rough, so a method must cost under this share of the direct one. */
#define TRP_WINOGRAD_MARGIN 0.8
#define TRP_LINE_MARGIN 0.92
/* One tile costs about as much as this many pixels do directly. */
#define TRP_WINOGRAD_TILE_PIXELS 8
/* Up to this many, Winograd's method stays in f32, and waits for weights twice as large. */
#define TRP_PAIRED_INT16_PIXELS 64
/* Rounded weights are twice the size of plain ones. With fewer tiles in an image, reading them
 * takes longer than the products in f32 do. */
#define TRP_WINOGRAD_TILES_WORTH_ROUNDING 8
/* They are eight times the size of bytes, which VNNI multiplies twice as fast. */
#define TRP_WINOGRAD_TILES_BEATING_VNNI 32
/* They are held beside the plain weights, so only small layers get them: up to 4.7 MB for floats,
 * and 1.2 MB for bytes. Larger ones hold most of a network's weights, and meet its smallest maps.
 */
#define TRP_WINOGRAD_MOST_ROUNDED_FILTERS (256 * 256)
#define TRP_WINOGRAD_MOST_INT8_FILTERS (128 * 128)
/* In and out. With fewer the transforms of bytes cost what they save, and would not fill a vector.
 */
#define TRP_WINOGRAD_INT8_CHANNELS 32
/* Their outputs are still in the nearest cache, and repay the start of an activation's loop. */
#define TRP_WINOGRAD_ACTIVATED_TILES 4
/* A tensor of fewer blocks comes from a cache fast enough. */
#define TRP_WINOGRAD_BLOCKS_WORTH_FETCHING 16
/* With more zeros in a filter than one in so many, the guard passes too few tiles. */
#define TRP_WINOGRAD_MOST_ZEROS_IN 16

/* ---- Sliding windows and attention ---- */

/* Outputs held at once: with the weights of a 7-wide window, they just fit in 16 registers. */
#define TRP_SLIDING_PIXELS 7
/* Lines that go together find their weights, and the inputs that they share, in the nearest cache.
 */
#define TRP_SLIDING_LINES 4
/* The most outputs in a piece, which repay finding its inputs. If the epilogue is not done in
 * registers, they wait for it in scratch, and are fewer. */
#define TRP_SLIDING_PIECE_PIXELS (TRP_SLIDING_LINES * 8 * TRP_SLIDING_PIXELS)
#define TRP_SLIDING_STAGED_PIXELS (8 * TRP_SLIDING_PIXELS)
/* The lines of input that are in use or on their way may fill so many blocks of cache. Longer ones
 * are cut into strips. */
#define TRP_SLIDING_INPUT_BLOCKS 2
/* With more channels, or more vectors of filters, the direct method's tiles do as well. */
#define TRP_BROADCAST_CHANNELS 4
#define TRP_BROADCAST_VECTORS 2
/* Its loop goes round too many lines for the processor to bring them to the nearest cache. */
#define TRP_BROADCAST_AHEAD_BYTES (3 * TRP_CACHE_LINE)
#define TRP_ACTIVATION_CYCLES 4 /* For one vector. */
/* With fewer outputs in each phase of a dilated line, most of that loop's work would be wasted. */
#define TRP_SLIDING_PHASE_PIXELS 5
/* An input of fewer blocks is mostly still in the core's own cache. */
#define TRP_SLIDING_BLOCKS_WORTH_FETCHING 4
/* A pool reads long runs, which the processor fetches by itself unless they come from memory. */
#define TRP_POOL_BLOCKS_WORTH_FETCHING 32
/* A strip is so many windows long, as they overlap by one. */
#define TRP_SLIDING_OVERLAPS 4
/* Likewise for a part of a separable pool's line. It must stay in the nearest cache while several
 * lines of input and one of output pass through. */
#define TRP_POOLED_LINE_OVERLAPS 2
#define TRP_POOLED_LINE_BYTES (8 << 10)
/* What a chain saves on a vector that stays in cache, against which go the lines that two workers
 * both compute. */
#define TRP_CHAIN_SAVED_CYCLES 8
/* Even if a band then overflows the cache. With fewer, moving the lines that are kept, and reading
 * each anew for every line of outputs, costs more. */
#define TRP_CHAIN_LEAST_LINES 6
/* A line is pooled with no checkpoint. */
#define TRP_LONGEST_PLANAR_LINE (1 << 17)
/* A tile's scores and queries stay in the nearest cache. This is whole tiles, and whole vectors. */
#define TRP_ATTENTION_BLOCK_KEYS (16 * TRP_TILE_ROWS)
/* Up to so many rows for a head cost less as dot products than as one vector of lanes. */
#define TRP_ATTENTION_FEW_ROWS 12
/* A task takes several such heads, if they have no more rows than this in all. */
#define TRP_ATTENTION_TASK_ROWS 64
/* Their keys and values are fetched this far ahead. From further, more requests are dropped. */
#define TRP_ATTENTION_AHEAD_BYTES (6 << 10)
/* A head's turn is long enough to repay loading its sums, and short enough to read in order. */
#define TRP_ATTENTION_TURN_VALUES 8
/* Where the cut must follow from the sizes alone: enough tasks for a large machine. */
#define TRP_ATTENTION_TASKS 32
/* Each piece of a head's keys leaves sums to be joined, which a shorter one would not repay. */
#define TRP_ATTENTION_PIECE_KEYS (4 * TRP_ATTENTION_BLOCK_KEYS)
#define TRP_ATTENTION_LEAST_CUT_KEYS 64
/* With fewer rows, keys or depth, rounding to 16 bits costs what it saves. */
#define TRP_ATTENTION_WORTH_ROUNDING 32
/* A value this many times as long as the others in its block moves their results by about 3e-4. */
#define TRP_ATTENTION_VALUE_SPREAD 32
#define TRP_SOFTMAX_CYCLES 10 /* For one vector, most of it the exponential. */

/* ---- Areas ---- */

/* Elements in a tile or a group: a few of them fit in the first-level cache. */
#define TRP_AREA_TILE_ELEMENTS 4096
/* A tile has no checkpoint within it. */
#define TRP_AREA_MOST_TILE_ELEMENTS (1 << 17)
/* Rows of a tile that is transposed: enough to use whole cache lines. */
#define TRP_AREA_TRANSPOSED_ROWS 32
/* What loading or storing one block of vectors costs. */
#define TRP_AREA_STREAM_CYCLES 12
/* From these sizes, inputs come from memory, and outputs would be evicted before their next use. */
#define TRP_AREA_STREAMING_ELEMENTS (2 << 20)
#define TRP_AREA_BYPASSED_ELEMENTS (4 << 20)
/* About how far a core's prefetchers run on past the end of its outputs, all told. */
#define TRP_AREA_OVERRUN_BYTES (12 << 10)
/* Elements enough to hide the cost of entering a plane. */
#define TRP_AREA_LARGE_PLANE 1024
/* A plane of no more than this is better left for a larger one, even at the price of strides. */
#define TRP_AREA_SMALL_PLANE 128

/* ---- Trees ---- */

/* A large tree comes from far caches once for each block, but the keys should stay near. */
#define TRP_TREE_MAX_BLOCK_ROWS 128
#define TRP_TREE_MAX_KEY_BYTES (1 << 20)
/* A walk takes this long for each node that one row meets. A sweep takes about a cycle for each
 * node and vector of rows, which can be much less; workers are asked for by that lower figure. */
#define TRP_TREE_STEP_CYCLES 3
#define TRP_TREE_LEAST_STEP_CYCLES 0.5
/* In nodes. A sweep has no checkpoint within it. */
#define TRP_TREE_LONGEST_SWEEP 1024

/* ---- Indexed kernels ---- */

/* Their costs are counted in bytes copied, and a core copies about a vector a cycle. */
#define TRP_COPIED_BYTES_A_CYCLE 32
/* An outer axis that gives this many tiles is enough; more than the most only add overhead. */
#define TRP_NEST_MIN_TILES 4
#define TRP_NEST_MAX_TILES 64
/* Tiles of a densely stored axis are this long, or workers would share cache lines. */
#define TRP_NEST_MIN_TILE_BYTES 512
