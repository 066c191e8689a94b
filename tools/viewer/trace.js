// The trace that troupe-trace put in the page, and how its numbers and names are shown.
// Times are microseconds from its start. An index of -1 is none.
"use strict";

/**
 * @typedef {{op: string, primitive: string, method: string, device: string, shape: string,
 *            operands: string, precision: string, model: string, nodes: string[], flops: number, bytes: number,
 *            flow?: {plan: number, index: number, reads: number[], writes: number[]}}} Launch
 * @typedef {{kind: string, name: string, launch?: Launch, status?: string}} Label
 * @typedef {{name: string, time: number, messages: number, deepest: number, waited: number,
 *            blocked: number, branches: number[]}} Actor
 * @typedef {{from: number, to: number, count: number}} Edge
 * @typedef {{title: string, rows: string[][]}} Table
 * @typedef {{start: number, end: number}} Span
 * @typedef {{title: string, totals: string, duration: number, findings: string[], tables: Table[],
 *            threads: string[], labels: Label[], actors: Actor[], edges: Edge[],
 *            counters: string[], columns: Record<string, string>}} Trace
 */

/** @param {string} id */
function byId(id) {
    return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {Trace} The page of a model alone has only a title, totals and labels. */
const trace = { duration: 0, findings: [], tables: [], threads: [], actors: [], edges: [], counters: [], columns: {},
                ...JSON.parse(byId("trace").textContent || "") };
byId("trace").remove();

/** @param {string} name */
function decodeColumn(name) {
    const text = atob(trace.columns[name] || "");
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    delete trace.columns[name];
    return bytes.buffer;
}

/** @param {string} name */
const times = name => new Float64Array(decodeColumn(name));
/** @param {string} name */
const indices = name => new Int32Array(decodeColumn(name));

/** In order of start, each before the ones that it encloses. */
const slices = {
    start: times("slices.start"),
    end: times("slices.end"),
    sent: times("slices.sent"),
    sender: indices("slices.sender"),
    label: indices("slices.label"),
    thread: indices("slices.thread"),
    actor: indices("slices.actor"),
    request: indices("slices.request"),
    mailbox: indices("slices.mailbox"),
    blocked: new Float32Array(decodeColumn("slices.blocked")),
};
const allSlices = slices.label.map((_, slice) => slice);

/** Slowest first. Each has `stepCount` steps of `steps` as its critical path. */
const requests = {
    start: times("requests.start"),
    end: times("requests.end"),
    label: indices("requests.label"),
    firstStep: indices("requests.first_step"),
    stepCount: indices("requests.step_count"),
};

const steps = {
    start: times("steps.start"),
    end: times("steps.end"),
    state: indices("steps.state"),
    slice: indices("steps.slice"),
};

const memory = { time: times("memory.time"), bytes: times("memory.bytes") };

/** By counter, then time. */
const samples = { time: times("samples.time"), value: times("samples.value"), counter: indices("samples.counter") };

/** What a step of a critical path was spent on. */
const STATES = [
    { name: "running", colour: "--running" },
    { name: "queued", colour: "--queued" },
    { name: "off the CPU", colour: "--off-cpu" },
    { name: "waiting for memory", colour: "--memory" },
    { name: "blocked", colour: "--blocked" },
];

/** @param {number} slice */
const labelOf = slice => trace.labels[slices.label[slice]];

/** @param {number} slice */
const durationOf = slice => slices.end[slice] - slices.start[slice];

/** @param {number} request */
function stepsOf(request) {
    const first = requests.firstStep[request];
    return Array.from({ length: requests.stepCount[request] }, (_, i) => first + i);
}

/** @param {number} request */
function timeByState(request) {
    const parts = STATES.map(() => 0);
    for (const step of stepsOf(request))
        parts[steps.state[step]] += steps.end[step] - steps.start[step];
    return parts;
}

/** @param {number} number */
const threeDigits = number => String(Number(number.toPrecision(3)));

/** @param {number} time */
function formatTime(time) {
    if (time >= 1e6) return `${threeDigits(time / 1e6)} s`;
    if (time >= 1e3) return `${threeDigits(time / 1e3)} ms`;
    return time >= 1 ? `${threeDigits(time)} µs` : `${Math.round(time * 1e3)} ns`;
}

/** @param {number} bytes */
function formatBytes(bytes) {
    const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
    return `${threeDigits(bytes / 1024 ** power)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} count */
const formatCount = count => count.toLocaleString("en");

/**
 * @param {number} part
 * @param {number} whole
 */
const formatShare = (part, whole) => `${(100 * part / (whole || 1)).toFixed(part && part < whole / 10 ? 1 : 0)}%`;

/**
 * Keeps the end, where names that an exporter made differ.
 * @param {string} name
 * @param {number} length
 */
const shorten = (name, length) => (name.length > length ? `…${name.slice(1 - length)}` : name);

/**
 * The first index below `count` that `reached` holds for, or `count`.
 * @param {number} count
 * @param {(index: number) => boolean} reached
 */
function firstWhere(count, reached) {
    let low = 0;
    for (let high = count; low < high;) {
        const middle = (low + high) >>> 1;
        if (reached(middle)) high = middle;
        else low = middle + 1;
    }
    return low;
}
