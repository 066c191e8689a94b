// Boxes and arrows, laid out by dagre; and the graph of who sent how many messages to whom.
"use strict";

const MOST_GRAPH_ACTORS = 120;
const BOX = { width: 184, height: 42 };
const LONGEST_NOTE = 29;
const NO_LAYOUT = "This troupe was built without dagre (Debian: node-dagre-layout), which lays out its graphs.";

/** @typedef {Size & {element: SVGElement}} Drawing Its corner is at the origin. */

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function svg(tag, attributes, ...children) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
    element.append(...children);
    return element;
}

/** @param {number} heat From 0 to 1. */
const heatColour = heat => `hsl(${48 - 40 * heat} ${8 + 84 * Math.sqrt(heat)}% var(--box-light))`;

/**
 * @param {string} name In full.
 * @param {string} title
 * @param {string} note
 * @param {string} fill
 * @returns {Drawing}
 */
function drawBox(name, title, note, fill) {
    const element = svg("g", { class: "box", tabindex: 0, role: "button" },
        svg("title", {}, name),
        svg("rect", { ...BOX, rx: 6, style: `fill: ${fill}` }),
        svg("text", { x: BOX.width / 2, y: 17, class: "name" }, shorten(title, 22)),
        svg("text", { x: BOX.width / 2, y: 33 }, shorten(note, LONGEST_NOTE)));
    return { ...BOX, element };
}

/** @param {Point[]} points */
function drawArrow(points) {
    const last = points[points.length - 1];
    const bends = points.slice(1, -1).map(({ x, y }, i) =>
        `Q${x} ${y} ${(x + points[i + 2].x) / 2} ${(y + points[i + 2].y) / 2}`);
    const angle = Math.atan2(last.y - points[points.length - 2].y, last.x - points[points.length - 2].x);
    return [svg("path", { class: "edge", d: `M${points[0].x} ${points[0].y} ${bends.join(" ")} L${last.x} ${last.y}` }),
            svg("path", { class: "head", d: "M0 0 l-7 -3.5 v7 z",
                          transform: `translate(${last.x} ${last.y}) rotate(${angle * 180 / Math.PI})` })];
}

/**
 * @param {Drawing[]} boxes
 * @param {{from: number, to: number, count?: number}[]} edges Between positions in `boxes`.
 * @param {number} room The boxes go across if they fit in this width, and else down.
 * @returns {Drawing}
 */
function arrange(boxes, edges, room) {
    const library = /** @type {NonNullable<typeof dagre>} */ (dagre);
    /** @param {string} rankdir */
    const layOut = rankdir => {
        const graph = new library.graphlib.Graph();
        graph.setGraph({ rankdir, nodesep: 16, edgesep: 10, ranksep: 24 });
        boxes.forEach(({ width, height }, i) => graph.setNode(String(i), { width, height }));
        for (const { from, to, count } of edges)
            graph.setEdge(String(from), String(to), count ? { width: 48, height: 14, labelpos: "c" } : {});
        library.layout(graph);
        return graph;
    };
    const across = room > 0 && layOut("LR");
    const graph = across && across.graph().width <= room ? across : layOut("TB");
    const element = svg("g", {});
    for (const { from, to, count } of edges) {
        const { points, x, y } = graph.edge(String(from), String(to));
        element.append(...drawArrow(points));
        if (count) element.append(svg("text", { class: "count", x, y: y + 4 }, formatCount(count)));
    }
    boxes.forEach((box, i) => {
        const { x, y } = graph.node(String(i));
        box.element.setAttribute("transform", `translate(${x - box.width / 2} ${y - box.height / 2})`);
        element.append(box.element);
    });
    return { element, width: graph.graph().width, height: graph.graph().height };
}

/** @param {Drawing} drawing */
const picture = ({ element, width, height }) => svg("svg", { width, height }, element);

/** @param {Actor} actor */
function describeBranches({ branches: [taken, other] }) {
    return taken + other ? `then ${formatCount(taken)}, else ${formatCount(other)}` : "";
}

/** @param {(actor: number) => void} choose */
function drawGraph(choose) {
    const busiest = trace.actors.map((_, actor) => actor)
        .sort((a, b) => trace.actors[b].time - trace.actors[a].time).slice(0, MOST_GRAPH_ACTORS);
    if (typeof dagre === "undefined" || !busiest.length) {
        byId("graph").replaceChildren(busiest.length ? NO_LAYOUT : "No actor handled a message.");
        return;
    }
    const positions = new Map(busiest.map((actor, i) => [actor, i]));
    const edges = trace.edges
        .map(({ from, to, count }) => ({ from: positions.get(from) ?? -1, to: positions.get(to) ?? -1, count }))
        .filter(({ from, to }) => from >= 0 && to >= 0);
    const boxes = busiest.map(index => {
        const actor = trace.actors[index];
        const note = [formatTime(actor.time), describeBranches(actor), launchOfActor.has(index) && "open ▸"];
        const box = drawBox(actor.name, actor.name, note.filter(Boolean).join(" · "),
                            heatColour(actor.time / (trace.actors[busiest[0]].time || 1)));
        box.element.dataset.actor = String(index);
        box.element.addEventListener("click", () => choose(index));
        return box;
    });
    const note = busiest.length < trace.actors.length
        ? `The ${busiest.length} busiest of ${formatCount(trace.actors.length)} actors.` : "";
    byId("graph").replaceChildren(note, picture(arrange(boxes, edges, byId("graph").clientWidth - 40)));
}
