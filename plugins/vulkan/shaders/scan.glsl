// A row is shared by LANES threads, which each take SHARE neighbouring elements in a phase. A lane
// totals its share, learns the totals of the lanes before it, and goes over its share again.
#define LANES PLANNED(0)
#define SHARE PLANNED(1)

shared Total totals[GROUP_SIZE];

// What a phase leaves for the next. There are two for each row, since one is still being read.
CELL(Carried, Total, 8)
#define CARRIED(phase) ELEMENT(Carried, WORKSPACE, int64_t(row) * 2 + ((phase) & 1), 8)

void work()
{
    int row = GROUP * (GROUP_SIZE >> findLSB(LANES)) + (LOCAL >> findLSB(LANES));
    int lane = LOCAL & (LANES - 1), begin = (phase * LANES + lane) * SHARE;
    int end = row < ROWS ? min(begin + SHARE, LENGTH) : 0;
    precise Total total = IDENTITY;
    for (int at = begin; at < end && lane < LANES - 1; at++)
        total = COMBINE(total, load0(locate(row, at)[0]));
    totals[LOCAL] = total;
    barrier();
    if (begin >= end)
        return;
    total = phase > 0 ? CARRIED(phase - 1) : IDENTITY;
    for (int other = LOCAL - lane; other < LOCAL; other++)
        total = COMBINE(total, totals[other]);
    for (int at = begin; at < end; at++) {
        ivec2 places = locate(row, at);
        total = COMBINE(total, load0(places[0]));
        store1(places[1], total);
    }
    if (lane == LANES - 1 && end < LENGTH)
        CARRIED(phase) = total;
}
