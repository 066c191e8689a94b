// Arranging slices and plotted values so that a frame costs its pixels, not the trace's size.
"use strict";

const MOST_ROWS = 12;
const PYRAMID_STEP = 16;

/** Slices in order of time, with the time that those before each one took. */
class Row {
    /** @param {number[]} members */
    constructor(members) {
        this.members = members;
        this.busyBefore = new Float64Array(members.length + 1);
        members.forEach((slice, i) => {
            this.busyBefore[i + 1] = this.busyBefore[i] + slices.end[slice] - slices.start[slice];
        });
    }

    /** @param {number} time */
    busyUntil(time) {
        const i = this.firstEndingAfter(time);
        return this.busyBefore[i] + (i < this.members.length ? Math.max(time - slices.start[this.members[i]], 0) : 0);
    }

    /** @param {number} time */
    firstEndingAfter(time) {
        return firstWhere(this.members.length, i => slices.end[this.members[i]] >= time);
    }
}

/** One lane for each thread or actor, with enclosed slices in lower rows. */
class Lanes {
    /**
     * @param {string[]} names
     * @param {(slice: number) => number} laneOf
     */
    constructor(names, laneOf) {
        /** @type {number[][][]} */
        const members = names.map(() => []);
        const depthOf = new Uint8Array(allSlices.length);
        for (const slice of allSlices) {
            const rows = members[laneOf(slice)];
            if (!rows) continue;
            let depth = rows.findIndex(row => slices.end[row[row.length - 1]] <= slices.start[slice]);
            if (depth < 0) depth = rows.length < MOST_ROWS ? rows.push([]) - 1 : MOST_ROWS - 1;
            rows[depth].push(slice);
            depthOf[slice] = depth;
        }

        /** @type {Row[]} */
        this.rows = [];
        const lanes = members.map((rows, lane) => {
            const firstRow = this.rows.length;
            this.rows.push(...rows.map(row => new Row(row)));
            return { name: names[lane], firstRow, rowCount: rows.length };
        });
        this.lanes = lanes.filter(lane => lane.rowCount);
        /** @param {number} slice */
        this.rowOf = slice => (laneOf(slice) < 0 ? -1 : lanes[laneOf(slice)].firstRow + depthOf[slice]);
    }

    /**
     * The same rows, holding only the chosen slices.
     * @param {Iterable<number>} chosen
     */
    only(chosen) {
        /** @type {number[][]} */
        const members = this.rows.map(() => []);
        for (const slice of chosen) if (this.rowOf(slice) >= 0) members[this.rowOf(slice)].push(slice);
        return members.map(row => new Row(row));
    }
}

/** A value over time, with the largest of each group kept at every coarser level. */
class Series {
    /**
     * @param {Float64Array} time
     * @param {Float64Array} values
     */
    constructor(time, values) {
        this.time = time;
        this.levels = [values];
        for (let finer = values; finer.length > 1; finer = this.levels[this.levels.length - 1]) {
            const coarser = new Float64Array(Math.ceil(finer.length / PYRAMID_STEP));
            finer.forEach((value, i) => {
                const group = Math.floor(i / PYRAMID_STEP);
                coarser[group] = Math.max(coarser[group], value);
            });
            this.levels.push(coarser);
        }
        this.peak = this.levels[this.levels.length - 1][0] || 0;
    }

    /**
     * @param {number} start
     * @param {number} end
     */
    largest(start, end) {
        let low = Math.max(firstWhere(this.time.length, i => this.time[i] > start) - 1, 0);
        let high = firstWhere(this.time.length, i => this.time[i] > end);
        let largest = 0;
        for (const level of this.levels) {
            while (low < high && low % PYRAMID_STEP) largest = Math.max(largest, level[low++]);
            while (low < high && high % PYRAMID_STEP) largest = Math.max(largest, level[--high]);
            if (low >= high) break;
            low /= PYRAMID_STEP;
            high /= PYRAMID_STEP;
        }
        return largest;
    }
}

/**
 * The messages that wait in one actor's mailbox, or with -1 in all of them: each from its send
 * until its handler begins.
 * @param {number} actor
 */
function mailboxSeries(actor) {
    const handled = allSlices.filter(
        slice => slices.mailbox[slice] >= 0 && (actor < 0 || slices.actor[slice] === actor));
    const sends = new Float64Array(handled.length).map((_, i) => slices.sent[handled[i]]).sort();
    const time = new Float64Array(2 * handled.length);
    const values = new Float64Array(2 * handled.length);
    for (let sent = 0, taken = 0; taken < handled.length;) {
        const begins = slices.start[handled[taken]];
        const i = sent + taken;
        if (sent < sends.length && sends[sent] <= begins) time[i] = sends[sent++];
        else time[i] = slices.start[handled[taken++]];
        values[i] = sent - taken;
    }
    return new Series(time, values);
}

/**
 * @param {string} name
 * @param {number} counter
 * @returns {Plot}
 */
function counterPlot(name, counter) {
    const [first, last] = [counter, counter + 1].map(
        wanted => firstWhere(samples.counter.length, i => samples.counter[i] >= wanted));
    const values = samples.value.subarray(first, last);
    const floor = values.reduce((least, value) => Math.min(least, value), 0);
    const series = new Series(samples.time.subarray(first, last), values.map(value => value - floor));
    return { name, series, colour: "--accent", format: value => threeDigits(value + floor) };
}
