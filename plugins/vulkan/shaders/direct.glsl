// One thread for each sum: for products too narrow to fill a tile, such as depthwise convs.
void multiply(int group)
{
    rest = uint(group * GROUP_SIZE + LOCAL);
    int column = peel(COLUMNS), batch = peel(BATCHES), row = int(rest);
    if (row < ROWS)
        finish(batch, row, column, sum_alone(batch, row, column));
}
