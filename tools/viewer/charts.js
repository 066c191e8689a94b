// How long requests or slices took: as a histogram, and over time.
"use strict";

const AXES = { left: 64, bottom: 20, top: 8 };
const BAR_WIDTH = 14;
const DOT_SIZE = 4;

/** @typedef {{members: number[], start: Float64Array, end: Float64Array}} Sample Of slices, or of requests. */

/**
 * Places durations from 0 to 1, by their logarithms.
 * @param {Sample} sample
 */
function logScale({ members, start, end }) {
    /** @param {number} member */
    const logOf = member => Math.log(Math.max(end[member] - start[member], 1e-3));
    const low = members.reduce((least, member) => Math.min(least, logOf(member)), Infinity) - 0.02;
    const high = members.reduce((most, member) => Math.max(most, logOf(member)), -Infinity) + 0.02;
    return {
        place: (/** @type {number} */ member) => (logOf(member) - low) / (high - low),
        timeAt: (/** @type {number} */ place) => formatTime(Math.exp(low + place * (high - low))),
    };
}

/**
 * @param {Size} size
 * @param {(place: number) => string} across
 * @param {(place: number) => string} up
 */
function drawAxes({ width, height }, across, up) {
    const plot = { width: width - AXES.left, height: height - AXES.bottom - AXES.top };
    const element = svg("svg", { class: "chart", width, height });
    for (const place of height > 150 ? [0, 0.25, 0.5, 0.75, 1] : [0, 1]) {
        const y = AXES.top + (1 - place) * plot.height;
        element.append(svg("line", { x1: AXES.left, x2: width, y1: y, y2: y }),
                       svg("text", { x: AXES.left - 6, y: y + 4, "text-anchor": "end" }, up(place)));
    }
    const ticks = Math.ceil(plot.width / 150);
    for (let tick = 0; tick <= ticks; tick++) {
        const anchor = tick === 0 ? "start" : tick === ticks ? "end" : "middle";
        element.append(svg("text", { x: AXES.left + tick / ticks * plot.width, y: height - 4, "text-anchor": anchor },
                           across(tick / ticks)));
    }
    return { element, plot };
}

/**
 * @param {Sample} sample It has a member.
 * @param {Size} size
 * @param {(members: number[]) => void} choose
 */
function drawHistogram(sample, size, choose) {
    const { place, timeAt } = logScale(sample);
    const count = Math.max(Math.floor((size.width - AXES.left) / BAR_WIDTH), 1);
    /** @type {number[][]} */
    const bins = Array.from({ length: count }, () => []);
    for (const member of sample.members) bins[Math.floor(place(member) * count)].push(member);
    const tallest = Math.ceil(Math.max(...bins.map(bin => bin.length)) / 4) * 4;
    const { element, plot } = drawAxes(size, timeAt, up => formatCount(up * tallest));
    bins.forEach((bin, i) => {
        if (!bin.length) return;
        const column = { x: AXES.left + i * plot.width / count, width: plot.width / count - 1 };
        const height = Math.max(bin.length / tallest * plot.height, 2);
        /* The whole column takes the click, since the bars that matter most are the lowest. */
        const bar = svg("g", { class: "bin", tabindex: 0, role: "button" },
            svg("title", {}, `${formatCount(bin.length)} from ${timeAt(i / count)} to ${timeAt((i + 1) / count)}`),
            svg("rect", { ...column, y: AXES.top, height: plot.height, class: "column" }),
            svg("rect", { ...column, y: AXES.top + plot.height - height, height }));
        bar.addEventListener("click", () => choose(bin));
        element.append(bar);
    });
    return element;
}

/**
 * Members that would share a dot are drawn once.
 * @param {Sample} sample It has a member.
 * @param {Size} size
 * @param {(members: number[]) => void} choose
 */
function drawOverTime(sample, size, choose) {
    const { place, timeAt } = logScale(sample);
    const { element, plot } = drawAxes(size, across => formatTime(across * trace.duration), timeAt);
    /** @type {Map<number, number[]>} */
    const dots = new Map();
    for (const member of sample.members) {
        const column = Math.round(sample.start[member] / (trace.duration || 1) * plot.width / DOT_SIZE);
        const key = column * size.height + Math.round((1 - place(member)) * plot.height / DOT_SIZE);
        (dots.get(key) || dots.set(key, []).get(key) || []).push(member);
    }
    for (const [key, members] of dots) {
        const dot = svg("circle", { cx: AXES.left + Math.floor(key / size.height) * DOT_SIZE,
                                    cy: AXES.top + key % size.height * DOT_SIZE, r: DOT_SIZE - 1 });
        dot.addEventListener("click", () => choose(members));
        element.append(dot);
    }
    return element;
}
