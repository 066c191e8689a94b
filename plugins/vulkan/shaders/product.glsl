// For matmuls and convs. The depth may be cut into parts, each summed by groups of its own. Their
// sums wait in the workspace for a second phase, which adds them up in order.
#define PARTS PLANNED(0)
#define PART_DEPTH PLANNED(1)

CELL(Sum, Total, 4)
#define PARTIAL(Cell, part, batch, row, column) \
    ELEMENT(Cell, WORKSPACE, (int64_t((part) * BATCHES + batch) * ROWS + row) * PADDED_COLUMNS + column, 4)

int part, depth_begin, depth_end;

// Gives the group's number among those of its part.
int find_part()
{
    rest = uint(GROUP);
    part = peel(PARTS);
    depth_begin = part * PART_DEPTH;
    depth_end = min(depth_begin + PART_DEPTH, DEPTH);
    return int(rest);
}

#if BYTES
// Bytes are multiplied as floats, in blocks short enough to be exact. The totals are integers.
#define Totals ivec4
#define AS_BITS(totals) uvec4(totals)
#define FROM_BITS(bits) int(bits)
float zero_point;
#define CENTRED(first) (first - zero_point)
#define CARRY(Wide, type, total, sum) { total += Wide(sum); sum = type(0.0); }
#else
#define Totals vec4
#define AS_BITS floatBitsToUint
#define FROM_BITS uintBitsToFloat
#define CENTRED(first) first
// Moves a block's sum to the total. What that rounds off starts the next block, so the error does not
// grow with the depth.
#define CARRY(Wide, type, total, sum) { \
    precise type before = total, after = before + sum, rest = sum - (after - before); \
    total = after; \
    sum = mix(rest, type(0.0), isinf(after)); \
}
#endif

Total sum_alone(int batch, int row, int column)
{
    float sum = 0.0;
    precise Total total = Total(0);
    for (int k = depth_begin, first, second; k < depth_end; k++) {
        float term = locate_first(batch, row, k, first) ? CENTRED(float(load0(first))) : 0.0;
        locate_second(batch, column, k, second);
        sum = fma(term, float(load1(second)), sum);
        if (k % SUM_TERMS == SUM_TERMS - 1)
            CARRY(Total, float, total, sum)
    }
    return total + Total(sum);
}

void finish(int batch, int row, int column, Total sum)
{
    if (PARTS > 1)
        PARTIAL(Sum, part, batch, row, column) = sum;
    else
        epilogue(batch, row, column, sum);
}

void multiply(int group);

void work()
{
#if BYTES
    zero_point = float(load2(0));
#endif
    if (phase == 0) {
        multiply(find_part());
        return;
    }
    rest = uint(THREAD);
    int column = peel(COLUMNS), batch = peel(BATCHES), row = int(rest);
    if (row >= ROWS)
        return;
    Total sum = Total(0);
    [[dont_unroll]] for (int first = 0; first < PARTS; first += 8) {
        Total partials[8]; // Loaded together, so that their waits overlap.
        [[unroll]] for (int i = 0; i < 8; i++)
            partials[i] = first + i < PARTS ? PARTIAL(Sum, first + i, batch, row, column) : Total(0);
        [[unroll]] for (int i = 0; i < 8; i++)
            sum += partials[i];
    }
    epilogue(batch, row, column, sum);
}
