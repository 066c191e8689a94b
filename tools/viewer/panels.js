// The parts of the page that are text. Names only ever go in as text nodes.
"use strict";

const MOST_LISTED_REQUESTS = 300;
const MOST_LISTED_STEPS = 6;
const MOST_RANGE_ROWS = 200;
const SMALL_CHART = { width: 270, height: 110 };
/** @type {Record<string, number>} */
const UNITS = { ns: 1e-3, µs: 1, ms: 1e3, s: 1e6, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 };

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function make(tag, className, ...children) {
    const element = document.createElement(tag);
    element.className = className;
    element.append(...children);
    return element;
}

/**
 * @param {string} className
 * @param {number} state
 */
function patch(className, state) {
    const element = make("i", className);
    element.style.background = `var(${STATES[state].colour})`;
    return element;
}

/** @param {number} request */
const latencyOf = request => requests.end[request] - requests.start[request];
/** @param {number} request */
const requestName = request => trace.labels[requests.label[request]].name;

/**
 * A name that loses its beginning, and not its end, where it does not fit.
 * @param {string} name
 */
const nameCell = name => Object.assign(make("span", "clipped", make("bdi", "", name)), { title: name });

/**
 * What a cell such as "1.5 ms" amounts to, or NaN.
 * @param {string} cell
 */
const amountOf = cell => parseFloat(cell.replace(/,/g, "")) * (UNITS[cell.split(" ")[1]] || 1);

/** @param {string[][]} rows The first has the headings. */
function sortableTable([headings, ...rows]) {
    const body = make("tbody", "");
    const fill = () => body.replaceChildren(...rows.map(
        row => make("tr", "", ...row.map((cell, column) => make("td", "", column ? cell : nameCell(cell))))));
    const heads = headings.map((heading, column) => {
        const head = make("th", "", make("button", "", heading));
        head.addEventListener("click", () => {
            const isText = rows.some(row => Number.isNaN(amountOf(row[column])));
            const before = head.getAttribute("aria-sort");
            const ascends = before ? before === "descending" : isText;
            rows.sort((a, b) => (ascends ? 1 : -1) * (isText
                ? a[column].localeCompare(b[column], "en", { numeric: true })
                : amountOf(a[column]) - amountOf(b[column])));
            for (const other of heads) other.removeAttribute("aria-sort");
            head.setAttribute("aria-sort", ascends ? "ascending" : "descending");
            fill();
        });
        return head;
    });
    fill();
    return make("table", "", make("thead", "", make("tr", "", ...heads)), body);
}

function showOverview() {
    document.title = `${trace.title} - troupe`;
    byId("title").textContent = trace.title;
    byId("totals").textContent = trace.totals;
    byId("findings").append(...trace.findings.map(finding => make("li", "", finding)));
    byId("legend").append(...STATES.map(({ name }, state) => make("span", "", patch("swatch", state), name)));
    for (const { title, rows } of trace.tables) byId("tables").append(make("h2", "", title), sortableTable(rows));
}

/**
 * @param {number[]} listed
 * @param {(request: number) => void} choose
 */
function listRequests(listed, choose) {
    const items = listed.slice(0, MOST_LISTED_REQUESTS).map(request => {
        const bar = make("div", "bar", ...timeByState(request).map((time, state) => {
            const part = patch("", state);
            part.style.flex = String(time / (latencyOf(request) || 1));
            return part;
        }));
        bar.style.width = `${Math.max(100 * latencyOf(request) / (latencyOf(0) || 1), 2)}%`;
        const item = make("button", "entry request", nameCell(requestName(request)),
                          make("b", "", formatTime(latencyOf(request))), bar);
        item.dataset.request = String(request);
        item.addEventListener("click", () => choose(request));
        return item;
    });
    const rest = listed.length - items.length;
    const note = rest ? `and ${formatCount(rest)} faster ones` : items.length ? "" : "None.";
    byId("requests").replaceChildren(...items, make("p", "quiet", note));
}

/**
 * @param {string} title
 * @param {(Node | string)[][]} facts Each is a term, then what is said of it.
 */
function factList(title, facts) {
    const entries = facts.filter(([, said]) => said)
        .flatMap(([term, ...rest]) => [make("dt", "", term), make("dd", "", ...rest)]);
    return make("div", "", make("h2", "", title), make("dl", "", ...entries));
}

/** @param {Launch} launch */
const kernelFacts = launch => [
    ["operator", launch.op], ["method", `${launch.primitive} ${launch.method} on ${launch.device}`],
    ["precision", launch.precision], ["shapes", [launch.operands, launch.shape].filter(Boolean).join(" → ")],
    ["nodes", launch.nodes.join("\n")],
];

/** @param {Part} part */
function describePart(part) {
    const whole = lineOf(part)[0].time;
    const time = ["time", whole ? `${formatTime(part.time)}, ${formatShare(part.time, whole)} of all` : ""];
    if (!part.facts) return [factList(part.name, [["launches", formatCount(part.size)], time])];
    const { device } = part.facts;
    /** @param {"flops" | "bytes"} what */
    const rate = what =>
        `${threeDigits(rateOf(part, what))} (best: ${threeDigits(bestRate(device, what))})`;
    const speed = [time, ["calls", `${formatCount(part.calls)}, of ${formatTime(part.time / part.calls)} each`],
                   ["GFLOP/s", rate("flops")], ["GB/s", rate("bytes")],
                   ["sizes", part.labels.length > 1 ? `${part.labels.length} sets; the first is shown` : ""]];
    return [factList(part.name, kernelFacts(part.facts)), ...(part.calls ? [factList("Speed", speed)] : [])];
}

/**
 * The slowest first; or in the plan's order, if there are no times.
 * @param {Part[]} launches
 * @param {(part: Part) => void} choose
 */
function listLaunches(launches, choose) {
    const listed = [...launches].sort((a, b) => b.time - a.time).slice(0, MOST_LISTED_REQUESTS);
    const rest = launches.length - listed.length;
    byId("launches").replaceChildren(...listed.map(launch => {
        /* Any part of its name may be what differs, so it wraps, after a slash if it can. */
        const path = launch.name.split(/(?<=\/)/).flatMap(scope => [scope, make("wbr", "")]);
        const bar = make("div", "bar");
        bar.style.cssText = `width: ${100 * launch.time / (listed[0].time || 1)}%; background: var(--queued)`;
        const item = make("button", "entry", make("span", "", ...path),
                          ...(launch.calls ? [make("b", "", formatTime(launch.time)), bar] : []));
        item.addEventListener("click", () => choose(launch));
        return item;
    }), make("p", "quiet", rest ? `and ${formatCount(rest)} more` : ""));
}

/**
 * Slices count for their part within the range.
 * @param {Span} range
 */
function describeRange({ start, end }) {
    const time = new Float64Array(trace.labels.length);
    const count = new Int32Array(trace.labels.length);
    for (let slice = 0; slices.start[slice] < end; slice++) {
        if (slices.end[slice] <= start) continue;
        time[slices.label[slice]] += Math.min(slices.end[slice], end) - Math.max(slices.start[slice], start);
        count[slices.label[slice]]++;
    }
    const rows = [...time.keys()].filter(label => count[label]).sort((a, b) => time[b] - time[a])
        .slice(0, MOST_RANGE_ROWS).map(label => [
            trace.labels[label].name, trace.labels[label].kind, formatTime(time[label]),
            formatShare(time[label], end - start), formatCount(count[label])]);
    return make("div", "", make("h2", "", `${formatTime(end - start)} from ${formatTime(Math.max(start, 0))}`),
                sortableTable([["name", "kind", "time", "of the range", "slices"], ...rows]));
}

/**
 * @param {(label: Label, index: number) => boolean} fits
 * @returns {Sample}
 */
function slicesWhere(fits) {
    const wanted = trace.labels.map(fits);
    return { ...slices, members: Array.from(allSlices.filter(slice => wanted[slices.label[slice]])) };
}

/**
 * @param {string} kind
 * @param {string} name
 */
const slicesNamed = (kind, name) => slicesWhere(label => label.kind === kind && label.name === name);

/** @param {number} slice */
function describeSlice(slice) {
    const { kind, name, launch } = labelOf(slice);
    const actor = trace.actors[slices.actor[slice]];
    const sender = slices.sender[slice];
    const thread = trace.threads[slices.thread[slice]];
    const place = [["took", formatTime(durationOf(slice))],
                   ["started", `${(slices.start[slice] / 1e3).toFixed(4)} ms, on ${thread}`]];
    if (slices.blocked[slice]) place.push(["blocked", formatTime(slices.blocked[slice])]);
    if (actor && kind !== "handler") place.push(["actor", actor.name]);
    if (slices.request[slice] >= 0) place.push(["request", requestName(slices.request[slice])]);
    if (slices.sent[slice] >= 0) place.push(["queued", formatTime(slices.start[slice] - slices.sent[slice])]);
    if (sender >= 0) place.push(["sent by", labelOf(sender).name]);
    if (slices.mailbox[slice] >= 0) place.push(["mailbox", `${formatCount(slices.mailbox[slice])} more waiting`]);
    return [factList(`${name} (${kind})`, place), ...(launch ? [factList("Kernel", kernelFacts(launch))] : [])];
}

/** @param {number} request */
function describeRequest(request) {
    const parts = timeByState(request).map((time, state) => [
        STATES[state].name, patch("swatch", state),
        `${formatTime(time)} (${Math.round(100 * time / (latencyOf(request) || 1))}%)`]);
    const { name, status = "" } = trace.labels[requests.label[request]];
    return factList(`${name}: ${formatTime(latencyOf(request))}`, [...parts, ["status", status]]);
}

/** @param {number} request */
function describePath(request) {
    /** @type {Map<string, {state: number, time: number}>} */
    const totals = new Map();
    for (const step of stepsOf(request)) {
        const state = steps.state[step];
        const slice = steps.slice[step];
        const text = slice < 0 ? STATES[state].name : `${labelOf(slice).name}, ${STATES[state].name}`;
        const total = totals.get(text) || { state, time: 0 };
        total.time += steps.end[step] - steps.start[step];
        totals.set(text, total);
    }
    const longest = [...totals].sort((a, b) => b[1].time - a[1].time).slice(0, MOST_LISTED_STEPS);
    return factList("Longest on its critical path",
                    longest.map(([text, { state, time }]) => [formatTime(time), patch("swatch", state), text]));
}

/** @param {Actor} actor */
function describeActor(actor) {
    const facts = [["time", formatTime(actor.time)], ["messages", formatCount(actor.messages)],
                   ["blocked", actor.blocked ? formatTime(actor.blocked) : ""],
                   ["mean wait", formatTime(actor.waited / (actor.messages || 1))],
                   ["deepest mailbox", formatCount(actor.deepest)], ["branches", describeBranches(actor)]];
    return factList(actor.name, facts);
}

/**
 * @param {Chosen} selection
 * @param {(members: number[]) => void} chooseSlices
 */
function showDetails({ request, slice, actor, part, range }, chooseSlices) {
    const parts = [];
    let sample = null;
    if (range) {
        parts.push(describeRange(range));
    } else if (part) {
        parts.push(...describePart(part));
        sample = slicesWhere((_, label) => launchOfLabel[label] === part);
    } else if (slice >= 0) {
        parts.push(...describeSlice(slice));
        if (!labelOf(slice).launch && actor >= 0) parts.push(describeActor(trace.actors[actor]));
        sample = slicesNamed(labelOf(slice).kind, labelOf(slice).name);
    } else if (request >= 0) {
        parts.push(describeRequest(request), describePath(request));
    } else if (actor >= 0) {
        parts.push(describeActor(trace.actors[actor]));
        sample = slicesNamed("handler", trace.actors[actor].name);
    } else {
        parts.push(make("div", "quiet", byId("model").hidden
            ? "Choose a request to see its critical path, or a slice to see what it did. ? lists the keys."
            : "Choose a scope to open or close it, or a launch to see what it does."));
    }
    if (sample?.members.length)
        parts.push(make("figure", "", make("h2", "", "Durations"), drawHistogram(sample, SMALL_CHART, chooseSlices)));
    byId("details").replaceChildren(...parts);
    for (const item of byId("requests").querySelectorAll("button"))
        item.setAttribute("aria-current", String(item.dataset.request === String(request)));
    for (const box of byId("graph").querySelectorAll(".box"))
        box.classList.toggle("chosen", box.getAttribute("data-actor") === String(actor));
}
