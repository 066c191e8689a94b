// What is selected, and the pointer and keys that change it.
"use strict";

const TABS = ["workers", "actors", "graph", "totals", "latency", "model"];
const MOST_COUNTER_PLOTS = 4;
const DRAG_THRESHOLD = 4;

const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const workerLanes = new Lanes(trace.threads, slice => slices.thread[slice]);
const timeline = new Timeline(canvas, workerLanes);
const memoryInUse = new Series(memory.time, memory.bytes);
const memoryPlot = { name: "memory", series: memoryInUse, colour: "--memory", format: formatBytes };
const allMailboxes = mailboxSeries(-1);
const counterPlots = trace.counters.map(counterPlot);
const planBox = /** @type {HTMLSelectElement} */ (byId("plan"));
const subjectBox = /** @type {HTMLSelectElement} */ (byId("subject"));
/** What the latency view can show, besides requests. */
const subjects = [...new Map(trace.labels.filter(({ kind }) => kind !== "request")
    .map(label => [`${label.kind}: ${label.name}`, label]))].sort(([a], [b]) => (a < b ? -1 : 1));

/** @typedef {{request: number, slice: number, actor: number, part: Part | null, range: Span | null}} Chosen */
const NOTHING = { request: -1, slice: -1, actor: -1, part: null, range: null };
/** @type {Chosen} */
const selection = { ...NOTHING };
/** @type {Lanes | null} Made on first use. */
let actorLanes = null;
/** @type {Int32Array | null} The slices that a search or a chart has picked out, if any. */
let matches = null;
/** @type {number[]} */
let listedRequests = [];

/** @param {number} request */
function slicesOnPath(request) {
    const onPath = new Set(stepsOf(request).map(step => steps.slice[step]));
    return allSlices.filter(slice => onPath.has(slice) ||
        (slices.request[slice] === request && labelOf(slice).kind !== "handler"));
}

/** @param {string} text */
const isSought = text => text.toLowerCase().includes(searchBox.value.trim().toLowerCase());

/** @param {Label} label */
function fitsSearch({ name, launch, status }) {
    return [name, status || "", ...(launch ? kernelFacts(launch).map(([, said]) => said) : [])].some(isSought);
}

function updateLighting() {
    const lit = matches || (selection.request < 0 ? null : slicesOnPath(selection.request));
    timeline.lit = lit && timeline.lanes.only(lit);
    timeline.redraw();
}

function updatePlots() {
    const { actor } = selection;
    const name = actor < 0 ? "all mailboxes" : `mailbox of ${trace.actors[actor].name}`;
    const series = actor < 0 ? allMailboxes : mailboxSeries(actor);
    const mailboxPlot = { name, series, colour: "--queued", format: formatCount };
    const named = counterPlots.filter(plot => isSought(plot.name));
    timeline.plots = [...(memoryInUse.peak ? [memoryPlot] : []), ...(allMailboxes.peak ? [mailboxPlot] : []),
                      ...(named.length ? named : counterPlots).slice(0, MOST_COUNTER_PLOTS)];
}

/** @param {Partial<typeof selection>} change */
function select(change) {
    const before = { ...selection };
    Object.assign(selection, { part: null, range: null }, change);
    timeline.range = selection.range;
    timeline.request = selection.request;
    timeline.slice = selection.slice;
    if (selection.request !== before.request) updateLighting();
    if (selection.actor !== before.actor) updatePlots();
    showDetails(selection, goToSlices);
    timeline.redraw();
}

/** @param {number | undefined} slice Nothing happens without one. */
function goToSlice(slice) {
    if (slice === undefined || slice < 0) return;
    select({ slice, actor: slices.actor[slice] });
    timeline.reveal(slice);
}

function frameSelection() {
    const { slice, request, range } = selection;
    if (range) timeline.frame(range);
    else if (slice >= 0) timeline.frame({ start: slices.start[slice], end: slices.end[slice] });
    else if (request >= 0) timeline.frame({ start: requests.start[request], end: requests.end[request] });
}

/** @param {number | undefined} request Nothing happens without one. */
function goToRequest(request) {
    if (request === undefined) return;
    if (canvas.hidden) showTab("workers");
    select({ request, slice: -1, actor: -1 });
    frameSelection();
    const item = byId("requests").querySelector("[aria-current=true]");
    if (item) item.scrollIntoView({ block: "nearest" });
}

/** @param {number[]} members In order of time. */
function goToSlices(members) {
    matches = Int32Array.from(members);
    byId("matches").textContent = `${formatCount(members.length)} chosen`;
    if (canvas.hidden) showTab("workers");
    updateLighting();
    goToSlice(members[0]);
    frameSelection();
    timeline.zoom(4);
}

/** @param {number[]} members */
function goToRequests(members) {
    listedRequests = members;
    byId("matches").textContent = `${formatCount(members.length)} chosen`;
    listRequests(listedRequests, goToRequest);
    goToRequest(members[0]);
}

/** @param {Part} part A scope opens or closes; a launch is brought into view. */
function goToPart(part) {
    const [root, ...scopes] = lineOf(part);
    for (const scope of scopes) scope.isOpen = scope !== part || (!part.facts && !part.isOpen);
    planBox.selectedIndex = plans.findIndex(plan => plan.root === root);
    select({ ...NOTHING, part });
    showTab("model");
}

/** @param {number} actor */
function goToActor(actor) {
    const launch = launchOfActor.get(actor);
    if (launch) goToPart(launch);
    else select({ ...NOTHING, actor });
}

function showModel() {
    const plan = plans[planBox.selectedIndex];
    if (!plan || byId("model").hidden) return;
    drawModel(plan, selection.part, goToPart);
    listLaunches(plan.launches.filter(launch => fitsSearch(trace.labels[launch.labels[0]])), goToPart);
}

function showLatency() {
    const subject = subjects[Number(subjectBox.value)]?.[1];
    const sample = subject ? slicesNamed(subject.kind, subject.name)
                           : { ...requests, members: [...requests.label.keys()] };
    const choose = subject ? goToSlices : goToRequests;
    const { clientWidth, clientHeight } = byId("latency");
    const size = { width: clientWidth - 40, height: Math.max((clientHeight - 130) / 2, 100) };
    byId("charts").replaceChildren(...(!sample.members.length ? ["None."] : [
        make("h2", "", "How many took how long"), drawHistogram(sample, size, choose),
        make("h2", "", "How long each took, by when it began"), drawOverTime(sample, size, choose)]));
}

/** @param {string} tab */
function showTab(tab) {
    for (const button of document.querySelectorAll("nav button"))
        button.setAttribute("aria-pressed", String(button.getAttribute("data-tab") === tab));
    byId("graph").hidden = tab !== "graph";
    byId("tables").hidden = tab !== "totals";
    byId("tooltip").hidden = true;
    byId("latency").hidden = tab !== "latency";
    byId("model").hidden = byId("model-list").hidden = tab !== "model";
    byId("request-list").hidden = tab === "model";
    canvas.hidden = tab !== "workers" && tab !== "actors";
    showDetails(selection, goToSlices);
    showModel();
    if (tab === "latency") showLatency();
    if (tab === "graph") drawGraph(goToActor);
    if (tab === "actors" && !actorLanes)
        actorLanes = new Lanes(trace.actors.map(actor => actor.name), slice => slices.actor[slice]);
    timeline.lanes = (tab === "actors" && actorLanes) || workerLanes;
    updateLighting();
}

function search() {
    const wanted = searchBox.value.trim().toLowerCase();
    const fits = wanted ? trace.labels.map(fitsSearch) : [];
    matches = wanted ? allSlices.filter(slice => fits[slices.label[slice]]) : null;
    const everyRequest = Array.from(requests.label.keys());
    const named = wanted ? everyRequest.filter(request => fits[requests.label[request]]) : [];
    byId("matches").textContent = matches && allSlices.length ? `${formatCount(matches.length + named.length)} found`
                                                              : "";
    if (matches && !matches.length && named.length) matches = null;
    listedRequests = named.length ? named : everyRequest;
    listRequests(listedRequests, goToRequest);
    showModel();
    updatePlots();
    updateLighting();
    showDetails(selection, goToSlices);
}

/** @param {number} direction */
function goToMatch(direction) {
    const found = matches;
    if (!found) {
        goToRequest(listedRequests[0]);
        return;
    }
    const after = firstWhere(found.length, i => found[i] >= selection.slice + (direction > 0 ? 1 : 0));
    goToSlice(found[(after + Math.min(direction, 0) + found.length) % found.length]);
    frameSelection();
    timeline.zoom(4);
}

/** @param {number} direction */
function goAlongRow(direction) {
    const row = selection.slice >= 0 && timeline.lanes.rows[timeline.lanes.rowOf(selection.slice)];
    if (row) goToSlice(row.members[row.members.indexOf(selection.slice) + direction]);
    else timeline.move(direction * 80, 0);
}

/** @param {boolean} [dark] Without it, the theme flips. */
function setTheme(dark) {
    document.documentElement.classList.toggle("dark", dark);
    timeline.fills = [];
    timeline.redraw();
}

function clear() {
    searchBox.value = "";
    searchBox.blur();
    select(NOTHING);
    search();
}

/** @param {string} tab */
const hasTab = tab => (tab === "model" ? plans.length > 0 : trace.threads.length > 0 || !plans.length);

/** @type {Record<string, () => void>} */
const KEYS = {
    w: () => timeline.zoom(0.7),
    s: () => timeline.zoom(1 / 0.7),
    a: () => timeline.move(-80, 0),
    d: () => timeline.move(80, 0),
    arrowup: () => timeline.move(0, -2 * ROW_HEIGHT),
    arrowdown: () => timeline.move(0, 2 * ROW_HEIGHT),
    arrowleft: () => goAlongRow(-1),
    arrowright: () => goAlongRow(1),
    b: () => goToSlice(slices.sender[selection.slice]),
    f: frameSelection,
    0: () => timeline.frame({ start: 0, end: trace.duration }),
    j: () => goToRequest(listedRequests[listedRequests.indexOf(selection.request) + 1]),
    k: () => goToRequest(listedRequests[listedRequests.indexOf(selection.request) - 1]),
    n: () => goToMatch(1),
    t: () => setTheme(),
    "/": () => searchBox.focus(),
    "?": () => /** @type {HTMLDialogElement} */ (byId("help")).showModal(),
    escape: clear,
    ...Object.fromEntries(TABS.map((tab, i) => [i + 1, () => hasTab(tab) && showTab(tab)])),
};

/** @param {KeyboardEvent} event */
function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || byId("help").hasAttribute("open")) return;
    const action = KEYS[event.key.toLowerCase()];
    if (event.target === searchBox && event.key !== "Escape") {
        if (event.key === "Enter") goToMatch(event.shiftKey ? -1 : 1);
    } else if (event.key === "Enter" && event.target instanceof SVGElement) {
        event.target.dispatchEvent(new MouseEvent("click"));
    } else if (action && !(event.target instanceof HTMLSelectElement)) {
        event.preventDefault();
        action();
    }
}

/** @param {PointerEvent} event */
function showTooltip({ offsetX: x, offsetY: y }) {
    const tooltip = byId("tooltip");
    const slice = timeline.sliceAt(x, y);
    tooltip.hidden = slice < 0;
    if (slice < 0) return;
    tooltip.textContent = `${labelOf(slice).name} · ${formatTime(durationOf(slice))}`;
    tooltip.style.left = "0";
    tooltip.style.left = `${Math.min(x + 12, timeline.width - tooltip.offsetWidth)}px`;
    tooltip.style.top = `${y - tooltip.offsetHeight - 6}px`;
}

function followPointer() {
    let dragged = 0;
    /** @type {number | null} Where a range that is being drawn began. */
    let anchor = null;
    canvas.addEventListener("pointerdown", event => {
        dragged = 0;
        anchor = event.shiftKey || event.offsetY < RULER_HEIGHT ? timeline.timeAt(event.offsetX) : null;
        canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", event => {
        showTooltip(event);
        if (!event.buttons) return;
        dragged += Math.hypot(event.movementX, event.movementY);
        const time = timeline.timeAt(event.offsetX);
        if (anchor === null) timeline.move(-event.movementX, -event.movementY);
        else timeline.range = { start: Math.min(anchor, time), end: Math.max(anchor, time) };
        timeline.redraw();
    });
    canvas.addEventListener("pointerup", () => {
        if (anchor !== null && dragged >= DRAG_THRESHOLD) select({ range: timeline.range });
    });
    canvas.addEventListener("pointerleave", () => { byId("tooltip").hidden = true; });
    canvas.addEventListener("click", event => {
        const slice = timeline.sliceAt(event.offsetX, event.offsetY);
        if (dragged < DRAG_THRESHOLD) select({ slice, actor: slice < 0 ? -1 : slices.actor[slice] });
    });
    canvas.addEventListener("dblclick", frameSelection);
    canvas.addEventListener("wheel", event => {
        event.preventDefault();
        if (event.shiftKey || event.offsetX < GUTTER) timeline.move(0, event.deltaY || event.deltaX);
        else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) timeline.move(event.deltaX, 0);
        else timeline.zoom(Math.exp(event.deltaY / 400), event.offsetX);
    }, { passive: false });
}

followPointer();
document.addEventListener("keydown", onKey);
searchBox.addEventListener("input", search);
byId("theme").addEventListener("click", KEYS.t);
byId("show-help").addEventListener("click", KEYS["?"]);
byId("help").addEventListener("click", () => /** @type {HTMLDialogElement} */ (byId("help")).close());
for (const button of document.querySelectorAll("nav button")) {
    const tab = button.getAttribute("data-tab") || "";
    button.addEventListener("click", () => showTab(tab));
    button.toggleAttribute("hidden", !hasTab(tab));
}
planBox.append(...plans.map(({ name, launches }) => new Option(`${name}: ${formatLaunches(launches.length)}`)));
planBox.addEventListener("change", showModel);
subjectBox.append(new Option("requests", "-1"), ...subjects.map(([text], i) => new Option(text, String(i))));
subjectBox.addEventListener("change", showLatency);
new ResizeObserver(() => timeline.redraw()).observe(canvas);

setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
showOverview();
search();
showTab(TABS.find(hasTab) || "");
