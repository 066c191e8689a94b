// For a few rows, where the time goes in reading the second factor. A thread sums four columns, for
// up to OWN_ROWS rows, over every LANES-th step of the depth. Neighbouring threads read neighbouring
// memory, in runs of four. The lanes' sums then meet in shared memory.
#define LANES PLANNED(3)
#define LANE_BITS findLSB(LANES)
#define THREADS_ACROSS (GROUP_SIZE >> LANE_BITS)
#define ACROSS_BITS (findLSB(GROUP_SIZE) - LANE_BITS)
#define STRIP (4 * THREADS_ACROSS)

// A step is four columns at STEP_RUNS times four depths. Each column of its matrices is a run.
#ifdef CODES
#if DEPTH % 8 == 0
#define STEP_RUNS 2
void fetch_step(int column, int k, out mat4 second[STEP_RUNS])
{
    [[unroll]] for (int i = 0; i < 4; i++) {
        int at;
        locate_second(batch, min(column + i, COLUMNS - 1), k, at);
        mat2x4 runs = decode_two_runs(at);
        second[0][i] = runs[0];
        second[1][i] = runs[1];
    }
}
#endif
#endif

#ifndef STEP_RUNS
#define STEP_RUNS 1
void fetch_step(int column, int k, out mat4 second[STEP_RUNS])
{
    [[unroll]] for (int i = 0; i < 4; i++)
        second[0][i] = fetch_run(1, RUNS_DEEP[1] ? ivec2(column + i, k) : ivec2(column, k + i));
}
#endif

shared Totals lane_sums[OWN_ROWS][GROUP_SIZE];

#define EACH_OWN_ROW [[unroll]] for (int i = 0; i < OWN_ROWS; i++) if (corner[0] + i < ROWS)

// No lane has more than SUM_TERMS terms.
void sum_lane(ivec2 corner)
{
    int lane = RUNS_DEEP[1] ? LOCAL & (LANES - 1) : LOCAL >> ACROSS_BITS;
    int across = RUNS_DEEP[1] ? LOCAL >> LANE_BITS : LOCAL & (THREADS_ACROSS - 1);
    int column = corner[1] + 4 * across, end = column < COLUMNS ? depth_end : 0;
    vec4 sums[OWN_ROWS];
    [[unroll]] for (int i = 0; i < OWN_ROWS; i++)
        sums[i] = vec4(0.0);
    for (int k = depth_begin + lane * 4 * STEP_RUNS; k < end; k += LANES * 4 * STEP_RUNS) {
        mat4 second[STEP_RUNS];
        fetch_step(column, k, second);
        EACH_OWN_ROW [[unroll]] for (int run = 0; run < STEP_RUNS; run++) {
            vec4 first = fetch_run(0, ivec2(corner[0] + i, k + 4 * run));
            sums[i] += RUNS_DEEP[1] ? first * second[run] : second[run] * first;
        }
    }
    EACH_OWN_ROW lane_sums[i][lane * THREADS_ACROSS + across] = Totals(sums[i]);
}

Total sum_lanes(ivec2 own)
{
    Total total = Total(0);
    for (int at = own[1] / 4; at < GROUP_SIZE; at += THREADS_ACROSS)
        total += lane_sums[own[0]][at][own[1] % 4];
    return total;
}

void multiply(int group)
{
    rest = uint(group);
    ivec2 corner;
    corner[0] = peel((ROWS + OWN_ROWS - 1) / OWN_ROWS) * OWN_ROWS;
    corner[1] = peel((COLUMNS + STRIP - 1) / STRIP) * STRIP;
    batch = int(rest);
    if (RUNS_ARE_ALIGNED)
        sum_lane(corner);
    barrier();
    [[dont_unroll]] for (int at = LOCAL; at < min(ROWS - corner[0], OWN_ROWS) * STRIP; at += GROUP_SIZE) {
        ivec2 own = ivec2(at >> (ACROSS_BITS + 2), at & (STRIP - 1)), place = corner + own;
        if (place.y < COLUMNS)
            finish(batch, place.x, place.y, RUNS_ARE_ALIGNED ? sum_lanes(own) : sum_alone(batch, place.x, place.y));
    }
}
