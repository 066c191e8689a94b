// A model's launches as a graph, folded by the scopes in its nodes' names.
"use strict";

const MOST_IN_SCOPE = 32;
const MOST_BOXES_AT_FIRST = 24;
const DEPTH_AT_FIRST = 3;
const FRAME = { margin: 12, heading: 26 };

/**
 * @typedef {object} Part A scope, or with `facts` a launch.
 * @property {string} name In full.
 * @property {string} title Within its parent.
 * @property {Part | null} parent
 * @property {Part[]} children
 * @property {Map<string, {from: number, to: number}>} edges Between its children.
 * @property {boolean} isOpen
 * @property {number} size Its launches.
 * @property {number} time
 * @property {number} calls
 * @property {number} flops
 * @property {number} bytes
 * @property {number[]} labels One for each set of sizes.
 * @property {Launch} [facts]
 *
 * @typedef {{name: string, launches: Part[], root: Part}} Plan
 */

/**
 * @param {string} name
 * @param {string} title
 * @returns {Part}
 */
const newPart = (name, title) => ({ name, title, parent: null, children: [], edges: new Map(), isOpen: false,
                                    size: 1, time: 0, calls: 0, flops: 0, bytes: 0, labels: [] });

/** @param {number} count */
const formatLaunches = count => `${count} ${count === 1 ? "launch" : "launches"}`;

/** @param {Part} launch */
const factsOf = launch => /** @type {Launch} */ (launch.facts);

/**
 * @param {string} name
 * @param {string} title
 * @param {Part[]} children
 * @returns {Part}
 */
function newScope(name, title, children) {
    const scope = newPart(name, title);
    /* A long run of launches with no scopes of their own is folded by position. */
    const step = Math.min(Math.ceil(Math.sqrt(children.length)), MOST_IN_SCOPE);
    if (children.length > MOST_IN_SCOPE) {
        return newScope(name, title, Array.from({ length: Math.ceil(children.length / step) }, (_, i) => {
            const run = children.slice(i * step, (i + 1) * step);
            const [first, last] = [run[0], run[run.length - 1]];
            return newScope(`${first.name} to ${last.name}`, `from ${first.title}`, run);
        }));
    }
    scope.children = children;
    scope.size = children.reduce((sum, child) => sum + child.size, 0);
    scope.time = children.reduce((sum, child) => sum + child.time, 0);
    for (const child of children) child.parent = scope;
    return scope;
}

/**
 * Scopes that hold only one thing get no box.
 * @param {{launch: Part, path: string[]}[]} entries
 * @param {number} depth How much of their paths is above this part.
 * @returns {Part}
 */
function fold(entries, depth) {
    const { launch, path } = entries[0];
    if (entries.length === 1 && depth) return Object.assign(launch, { title: path.slice(depth - 1).join("/") });
    let shared = depth;
    while (entries.every(entry => shared + 1 < entry.path.length && entry.path[shared] === path[shared])) shared++;
    /** @type {Map<string | Part, typeof entries>} */
    const groups = new Map();
    for (const entry of entries) {
        const key = shared + 1 < entry.path.length ? entry.path[shared] : entry.launch;
        (groups.get(key) || groups.set(key, []).get(key) || []).push(entry);
    }
    return newScope(path.slice(0, shared).join("/"), path.slice(Math.max(depth - 1, 0), shared).join("/"),
                    [...groups.values()].map(group => fold(group, shared + 1)));
}

/**
 * From the root down to the part.
 * @param {Part} part
 * @returns {Part[]}
 */
const lineOf = part => [...(part.parent ? lineOf(part.parent) : []), part];

/**
 * The arrow belongs to the innermost scope that holds both ends.
 * @param {Part} source
 * @param {Part} target
 */
function connect(source, target) {
    const lines = [source, target].map(lineOf);
    const split = lines[0].findIndex((part, i) => part !== lines[1][i]);
    if (split < 1) return;
    const scope = lines[0][split - 1];
    const [from, to] = lines.map(line => scope.children.indexOf(line[split]));
    scope.edges.set(`${from} ${to}`, { from, to });
}

/** @param {Part[]} launches In the plan's order. */
function connectAll(launches) {
    /** @type {Map<number, Part[]>} The parts of a concat have a writer each. */
    const writers = new Map();
    launches.forEach((launch, i) => {
        const { flow } = factsOf(launch);
        /* An older trace tells only the order. */
        if (!flow && i) connect(launches[i - 1], launch);
        if (!flow) return;
        for (const tensor of flow.reads) for (const writer of writers.get(tensor) || []) connect(writer, launch);
        for (const tensor of flow.writes)
            writers.set(tensor, [...(flow.reads.includes(tensor) ? [] : writers.get(tensor) || []), launch]);
    });
}

/**
 * @param {Part[]} launches
 * @returns {Plan}
 */
function makePlan(launches) {
    launches.sort((a, b) => (factsOf(a).flow?.index || 0) - (factsOf(b).flow?.index || 0));
    const root = fold(launches.map(launch => ({ launch, path: launch.name.split("/").filter(Boolean) })), 0);
    connectAll(launches);
    /* It starts open along its heaviest scopes. */
    for (let part = root, boxes = 0, depth = 0; part && depth < DEPTH_AT_FIRST; depth++) {
        boxes += part.children.length;
        if (depth && boxes > MOST_BOXES_AT_FIRST) break;
        part.isOpen = true;
        part = part.children.filter(child => !child.facts).sort((a, b) => b.time - a.time || b.size - a.size)[0];
    }
    return { name: factsOf(launches[0]).model || "launches", launches, root };
}

/** @type {Part[]} By label. */
const launchOfLabel = [];
/** @type {Map<number, Part>} An actor's first. */
const launchOfActor = new Map();

/** The busiest first. */
const plans = (() => {
    /** @type {Map<string, Map<number | string, Part>>} */
    const found = new Map();
    trace.labels.forEach(({ name, launch: facts }, label) => {
        if (!facts) return;
        /* Eager calls have no model and a plan each, so they are shown together, in order. */
        if (!facts.model) delete facts.flow;
        const [plan, key] = [`${facts.flow?.plan} ${facts.model}`, facts.flow?.index ?? name];
        const launches = found.get(plan) || new Map();
        launchOfLabel[label] = launches.get(key) || { ...newPart(name, name), facts };
        launchOfLabel[label].labels.push(label);
        found.set(plan, launches.set(key, launchOfLabel[label]));
    });
    slices.label.forEach((label, slice) => {
        const [launch, facts] = [launchOfLabel[label], trace.labels[label].launch];
        if (!facts) return;
        launch.time += durationOf(slice);
        launch.calls++;
        launch.flops += facts.flops;
        launch.bytes += facts.bytes;
        if (!launchOfActor.has(slices.actor[slice])) launchOfActor.set(slices.actor[slice], launch);
    });
    return [...found.values()].map(launches => makePlan([...launches.values()]))
        .sort((a, b) => b.root.time - a.root.time);
})();

/**
 * In thousands of millions a second.
 * @param {Part} launch
 * @param {"flops" | "bytes"} what
 */
const rateOf = (launch, what) => (launch.time ? launch[what] / launch.time / 1e3 : 0);

/**
 * @param {string} device
 * @param {"flops" | "bytes"} what
 */
const bestRate = (device, what) => launchOfLabel.reduce(
    (best, launch) => (factsOf(launch).device === device ? Math.max(best, rateOf(launch, what)) : best), 0);

/**
 * @param {Part} part
 * @returns {Part[]}
 */
const boxesIn = part => (part.isOpen ? part.children.flatMap(boxesIn) : [part]);

/**
 * @param {Plan} plan
 * @param {Part | null} chosen
 * @param {(part: Part) => void} choose
 */
function drawModel({ root }, chosen, choose) {
    if (typeof dagre === "undefined") {
        byId("model").replaceChildren(NO_LAYOUT);
        return;
    }
    const hottest = boxesIn(root).reduce((most, part) => Math.max(most, part.time), 0);
    /** @param {Part} part */
    const noteOf = ({ facts, size, time }) => {
        const share = root.time ? ` · ${formatShare(time, root.time)}` : "";
        if (!facts) return formatLaunches(size) + share;
        const what = `${facts.op || facts.primitive}${facts.nodes.length > 1 ? ` +${facts.nodes.length - 1}` : ""}`;
        const withShape = `${what} · ${facts.shape}`;
        return share || withShape.length > LONGEST_NOTE ? what + share : withShape;
    };

    /**
     * @param {Part} part
     * @param {number} room
     * @returns {Drawing}
     */
    function drawPart(part, room) {
        const drawing = part.isOpen ? drawFrame(part, room) : drawBox(
            part.name, part.facts ? part.title : `${part.title} ▸`, noteOf(part),
            hottest ? heatColour(part.time / hottest)
                    : `hsl(${hueOf(part.facts?.op || "")} ${part.facts ? 55 : 0}% var(--box-light))`);
        drawing.element.classList.add(part.facts ? "launch" : "scope");
        drawing.element.classList.toggle("chosen", part === chosen);
        drawing.element.addEventListener("click", event => {
            event.stopPropagation();
            choose(part);
        });
        return drawing;
    }

    /**
     * @param {Part} scope
     * @param {number} room
     */
    const drawContents = ({ children, edges }, room) => arrange(
        children.map(child => drawPart(child, room)), [...edges.values()],
        children.some(child => child.isOpen) ? 0 : room);

    /**
     * @param {Part} scope
     * @param {number} room
     */
    function drawFrame(scope, room) {
        const contents = drawContents(scope, room - 2 * FRAME.margin);
        const heading = `▾ ${shorten(scope.title, 30)} · ${noteOf(scope)}`;
        const width = Math.max(contents.width, 7 * heading.length) + 2 * FRAME.margin;
        const height = contents.height + FRAME.heading + FRAME.margin;
        contents.element.setAttribute("transform", `translate(${(width - contents.width) / 2} ${FRAME.heading})`);
        const element = svg("g", { class: "frame", tabindex: 0, role: "button" }, svg("rect", { width, height, rx: 9 }),
                            svg("text", { x: FRAME.margin, y: 17 }, heading), contents.element);
        return { element, width, height };
    }

    byId("model").replaceChildren(picture(drawContents(root, byId("model").clientWidth - 50)));
    byId("model").querySelector(".chosen > text")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}
