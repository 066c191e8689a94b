// For matmuls and convs. The depth may be cut into parts, each summed by groups of its own. Their
// sums wait in the workspace for a second phase, which adds them up in order.
#define PARTS PLANNED(0)
#define PART_DEPTH PLANNED(1)

CELL(Sum, float, 4)
#define PARTIAL(Cell, part, batch, row, column) \
    ELEMENT(Cell, WORKSPACE, (int64_t((part) * BATCHES + batch) * ROWS + row) * PADDED_COLUMNS + column, 4)

int part, depth_begin, depth_end;

// Terms are summed in blocks, each from zero, or the error would grow with the depth.
#define SUM_TERMS 256

// Gives the group's number among those of its part.
int find_part()
{
    rest = uint(GROUP);
    part = peel(PARTS);
    depth_begin = part * PART_DEPTH;
    depth_end = min(depth_begin + PART_DEPTH, DEPTH);
    return int(rest);
}

// Moves a block's sum to the total. What that rounds off starts the next block, so the error does not
// grow with the depth.
#define CARRY(type, total, sum) { \
    precise type before = total, after = before + sum, rest = sum - (after - before); \
    total = after; \
    sum = mix(rest, type(0.0), isinf(after)); \
}

float sum_alone(int batch, int row, int column)
{
    float sum = 0.0;
    precise float total = 0.0;
    for (int k = depth_begin, first, second; k < depth_end; k++) {
        float term = locate_first(batch, row, k, first) ? load0(first) : 0.0;
        locate_second(batch, column, k, second);
        sum = fma(term, load1(second), sum);
        if (k % SUM_TERMS == SUM_TERMS - 1)
            CARRY(float, total, sum)
    }
    return total + sum;
}

void finish(int batch, int row, int column, float sum)
{
    if (PARTS > 1)
        PARTIAL(Sum, part, batch, row, column) = sum;
    else
        epilogue(batch, row, column, sum);
}

void multiply(int group);

void main()
{
    if (phase == 0) {
        multiply(find_part());
        return;
    }
    rest = uint(THREAD);
    int column = peel(COLUMNS), batch = peel(BATCHES), row = int(rest);
    if (row >= ROWS)
        return;
    float sum = 0.0;
    [[dont_unroll]] for (int first = 0; first < PARTS; first += 8) {
        float partials[8]; // Loaded together, so that their waits overlap.
        [[unroll]] for (int i = 0; i < 8; i++)
            partials[i] = first + i < PARTS ? PARTIAL(Sum, first + i, batch, row, column) : 0.0;
        [[unroll]] for (int i = 0; i < 8; i++)
            sum += partials[i];
    }
    epilogue(batch, row, column, sum);
}
