// A group multiplies one tile of the result. It passes slices of both factors through shared
// memory, and each thread keeps OWN_ROWS by OWN_COLUMNS sums in registers. Everything moves in runs
// of four, and the next slices are fetched while the present ones are multiplied.
#define THREADS_DOWN (GROUP_SIZE / THREADS_ACROSS)
#define TILE_ROWS (THREADS_DOWN * OWN_ROWS)
#define TILE_COLUMNS (THREADS_ACROSS * OWN_COLUMNS)
#define OWN_RUNS (OWN_COLUMNS / 4)

// These are by factor.
const ivec2 WIDTH = ivec2(TILE_ROWS, TILE_COLUMNS);
const ivec2 TURNS = WIDTH * TILE_DEPTH / 4 / GROUP_SIZE;
ivec2 corner;

// A line holds both factors at one depth. Its spare run spreads writes over the memory's banks.
#define LINE ((TILE_ROWS + TILE_COLUMNS) / 4 + 1)
shared uvec4 pool[max(TILE_DEPTH * LINE, THREADS_DOWN * TILE_COLUMNS)];

// Neighbouring threads take the runs that are neighbours in memory. Gives (row or column, depth).
ivec2 start_of_run(int factor, int turn)
{
    uint at = turn * GROUP_SIZE + gl_LocalInvocationIndex;
    uint runs = (RUNS_DEEP[factor] ? TILE_DEPTH : WIDTH[factor]) / 4;
    return RUNS_DEEP[factor] ? ivec2(at / runs, at % runs * 4) : ivec2(at % runs * 4, at / runs);
}

vec4 fetch_turn(int factor, int turn, int depth)
{
    return fetch_run(factor, start_of_run(factor, turn) + ivec2(corner[factor], depth));
}

void share_run(int factor, int turn, vec4 run)
{
    uvec2 start = uvec2(start_of_run(factor, turn) + ivec2(factor * TILE_ROWS, 0));
    uint at = start.y * LINE + start.x / 4;
    if (!RUNS_DEEP[factor])
        pool[at] = floatBitsToUint(run);
    else
        [[unroll]] for (int i = 0; i < 4; i++)
            pool[at + i * LINE][start.x % 4] = floatBitsToUint(run[i]);
}

vec4 fetched[TURNS[0] + TURNS[1]];
#define EACH_TURN(factor) [[unroll]] for (int turn = 0; turn < TURNS[factor]; turn++)

void fetch(int depth)
{
    EACH_TURN(0) fetched[turn] = fetch_turn(0, turn, depth);
    EACH_TURN(1) fetched[TURNS[0] + turn] = fetch_turn(1, turn, depth);
}

void share()
{
    EACH_TURN(0) share_run(0, turn, fetched[turn]);
    EACH_TURN(1) share_run(1, turn, fetched[TURNS[0] + turn]);
}

// Four neighbouring threads form a square, so that pairs of them read the same runs.
#define DOWN int(gl_LocalInvocationIndex / (2 * THREADS_ACROSS) * 2 + (gl_LocalInvocationIndex >> 1 & 1))
#define ACROSS int(gl_LocalInvocationIndex % (2 * THREADS_ACROSS) / 4 * 2 + (gl_LocalInvocationIndex & 1))

vec4 sums[OWN_ROWS][OWN_RUNS];
Totals totals[OWN_ROWS][OWN_RUNS];
#define EACH_OWN_RUN [[unroll]] for (int i = 0; i < OWN_ROWS; i++) [[unroll]] for (int j = 0; j < OWN_RUNS; j++)

void accumulate(int k)
{
    vec4 down[OWN_ROWS / 4], across[OWN_RUNS];
    [[unroll]] for (int i = 0; i < down.length(); i++)
        down[i] = uintBitsToFloat(pool[DOWN + (k * LINE + i * THREADS_DOWN)]);
    [[unroll]] for (int j = 0; j < across.length(); j++)
        across[j] = uintBitsToFloat(pool[ACROSS + (k * LINE + TILE_ROWS / 4 + j * THREADS_ACROSS)]);
    EACH_OWN_RUN sums[i][j] = fma(vec4(down[i / 4][i % 4]), across[j], sums[i][j]);
}

// The inner loop has no branch, and carries no load from one trip to the next. Either would make a
// compiler wait for the loads before it multiplies.
void sum_tile()
{
    EACH_OWN_RUN sums[i][j] = totals[i][j] = Totals(0);
    fetch(depth_begin);
    share();
    [[dont_unroll]] for (int block = depth_begin; block < depth_end; block += SUM_TERMS) {
        [[dont_unroll]] for (int depth = block; depth < min(block + SUM_TERMS, depth_end); depth += TILE_DEPTH) {
            fetch(depth + TILE_DEPTH);
            barrier();
            [[unroll]] for (int k = 0; k < TILE_DEPTH; k++)
                accumulate(k);
            barrier();
            share();
        }
        EACH_OWN_RUN CARRY(Totals, vec4, totals[i][j], sums[i][j])
    }
}

CELL(Sums, Totals, 16)

void store_partials()
{
    EACH_OWN_RUN {
        ivec2 place = corner + 4 * ivec2(i / 4 * THREADS_DOWN + DOWN, j * THREADS_ACROSS + ACROSS) + ivec2(i % 4, 0);
        if (place.x < ROWS && place.y < COLUMNS)
            PARTIAL(Sums, part, batch, place.x, place.y) = totals[i][j];
    }
}

// The sums leave through shared memory, a band of rows at a time. So neighbouring threads store
// neighbouring results, and the epilogue is compiled once.
void finish_tile(bool is_summed)
{
    [[dont_unroll]] for (int band = 0; band < OWN_ROWS / 4; band++) {
        barrier();
        EACH_OWN_RUN
            if (i / 4 == band)
                pool[(DOWN * 4 + i % 4) * (TILE_COLUMNS / 4) + j * THREADS_ACROSS + ACROSS] = AS_BITS(totals[i][j]);
        barrier();
        [[dont_unroll]] for (uint at = LOCAL; at < 4 * THREADS_DOWN * TILE_COLUMNS; at += GROUP_SIZE) {
            ivec2 place = corner + ivec2(band * 4 * THREADS_DOWN + at / TILE_COLUMNS, at % TILE_COLUMNS);
            if (place.x < ROWS && place.y < COLUMNS)
                finish(batch, place.x, place.y, is_summed ? FROM_BITS(pool[at / 4][at % 4]) : sum_alone(batch, place.x, place.y));
        }
    }
}

void multiply(int group)
{
    rest = uint(group);
    corner[1] = peel((COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS) * TILE_COLUMNS;
    corner[0] = peel((ROWS + TILE_ROWS - 1) / TILE_ROWS) * TILE_ROWS;
    batch = int(rest);
    if (RUNS_ARE_ALIGNED)
        sum_tile();
    if (RUNS_ARE_ALIGNED && PARTS > 1)
        store_partials();
    else
        finish_tile(RUNS_ARE_ALIGNED);
}
