// Reading a product's factors in runs of four: along the depth if RUNS_DEEP says so, and else along
// the rows or columns. RUNS_DEEP and RUN_MASKS are by factor.

// A factor whose runs are not loaded whole, but gathered element by element, has no mask.
#define RUNS_ARE_WHOLE bvec2(RUN_MASKS)
// Only an odd slice at a place that the inputs decide has runs that turn out not to be aligned.
#define RUNS_ARE_ALIGNED (PLANNED(2) != 0 && (ivec2(WORD(0), WORD(2)) & RUN_MASKS) == ivec2(0))

int batch;

bool locate(int factor, int row_or_column, int k, out int at)
{
    bool is_there = factor == 0 ? locate_first(batch, row_or_column, k, at) : locate_second(batch, row_or_column, k, at);
    return is_there && k < depth_end;
}

// `start` is (row or column, depth). Past the edge, a factor's last rows or columns repeat: those
// sums are dropped.
vec4 fetch_run(int factor, ivec2 start)
{
    ivec2 along = RUNS_DEEP[factor] ? ivec2(0, 1) : ivec2(1, 0);
    int last = (factor == 0 ? ROWS : COLUMNS) - 1, at;
    vec4 run = vec4(0.0);
    if (!RUNS_ARE_WHOLE[factor]) {
        [[unroll]] for (int i = 0; i < 4; i++)
            if (locate(factor, min(start.x + i * along.x, last), start.y + i * along.y, at))
                run[i] = factor == 0 ? CENTRED(float(load0(at))) : float(load1(at));
    } else if (locate(factor, min(start.x, last - 3 * along.x), start.y, at)) {
        run = factor == 0 ? CENTRED(load_run0(at)) : load_run1(at);
    }
    return run;
}
