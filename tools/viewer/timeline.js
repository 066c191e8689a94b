// The timeline's canvas: a ruler, plots, the chosen request's critical path, and lanes of slices.
"use strict";

const GUTTER = 150;
const RULER_HEIGHT = 24;
const PLOT_HEIGHT = 44;
const PATH_HEIGHT = 28;
const ROW_HEIGHT = 22;
const SLICE_HEIGHT = ROW_HEIGHT - 3;
const MOST_ARROWS = 150;
const SHORTEST_VIEW = 0.1;
/** @type {Record<string, number>} */
const SATURATIONS = { handler: 40, launch: 65, tiles: 0, span: 50 };

/** @typedef {{name: string, series: Series, colour: string, format: (n: number) => string}} Plot */

/** @param {string} name */
function hueOf(name) {
    let hash = 0;
    for (const character of name) hash = (hash * 31 + character.charCodeAt(0)) % 9973;
    return (hash * 137.5) % 360;
}

class Timeline {
    /**
     * @param {HTMLCanvasElement} canvas
     * @param {Lanes} lanes
     */
    constructor(canvas, lanes) {
        this.canvas = canvas;
        this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
        this.lanes = lanes;
        /** @type {Row[] | null} The slices that stand out, if any do. */
        this.lit = null;
        /** @type {Plot[]} */
        this.plots = [];
        this.view = { start: 0, end: Math.max(trace.duration, SHORTEST_VIEW) };
        /** @type {Span | null} The stretch of time whose totals are shown. */
        this.range = null;
        this.scroll = 0;
        this.slice = -1;
        this.request = -1;
        this.width = 0;
        this.height = 0;
        this.isStale = false;
        this.style = getComputedStyle(document.documentElement);
        /** @type {string[]} By label. */
        this.fills = [];
    }

    get scale() {
        return Math.max(this.width - GUTTER, 1) / (this.view.end - this.view.start);
    }

    get lanesTop() {
        return RULER_HEIGHT + this.plots.length * PLOT_HEIGHT + (this.request < 0 ? 0 : PATH_HEIGHT);
    }

    /** @param {number} time */
    xOf(time) {
        return GUTTER + (time - this.view.start) * this.scale;
    }

    /** @param {number} x */
    timeAt(x) {
        return this.view.start + (x - GUTTER) / this.scale;
    }

    /** @param {number} row */
    yOf(row) {
        return this.lanesTop + row * ROW_HEIGHT - this.scroll;
    }

    /** @param {string} name */
    colour(name) {
        return this.style.getPropertyValue(name);
    }

    /** @param {Span} span */
    setView({ start, end }) {
        const whole = Math.max(trace.duration, SHORTEST_VIEW);
        const length = Math.min(Math.max(end - start, SHORTEST_VIEW), whole * 1.1);
        const first = Math.min(Math.max(start, -whole * 0.05), whole * 1.05 - length);
        this.view = { start: first, end: first + length };
        this.redraw();
    }

    /** @param {Span} span */
    frame({ start, end }) {
        const margin = Math.max((end - start) * 0.03, SHORTEST_VIEW / 2);
        this.setView({ start: start - margin, end: end + margin });
    }

    /**
     * @param {number} factor
     * @param {number} x
     */
    zoom(factor, x = (GUTTER + this.width) / 2) {
        const { start, end } = this.view;
        const bounded = Math.max(factor, SHORTEST_VIEW / (end - start));
        const pivot = this.timeAt(x);
        this.setView({ start: pivot + (start - pivot) * bounded, end: pivot + (end - pivot) * bounded });
    }

    /**
     * @param {number} right
     * @param {number} down
     */
    move(right, down) {
        this.scroll += down;
        const shift = right / this.scale;
        this.setView({ start: this.view.start + shift, end: this.view.end + shift });
    }

    /** @param {number} slice */
    reveal(slice) {
        const x = this.xOf(slices.start[slice]);
        const y = this.yOf(this.lanes.rowOf(slice));
        const isAside = x > this.width || slices.end[slice] < this.view.start;
        const isAboveOrBelow = y < this.lanesTop || y + ROW_HEIGHT > this.height;
        this.move(isAside ? x - (GUTTER + this.width) / 2 : 0,
                  isAboveOrBelow ? y - (this.lanesTop + this.height) / 2 : 0);
    }

    /**
     * @param {number} x
     * @param {number} y
     */
    sliceAt(x, y) {
        const row = this.lanes.rows[Math.floor((y - this.yOf(0)) / ROW_HEIGHT)];
        if (!row || x < GUTTER || y < this.lanesTop) return -1;
        for (const reach of [0, 3]) {
            const slice = row.members[row.firstEndingAfter(this.timeAt(x - reach))];
            if (slices.start[slice] <= this.timeAt(x + reach)) return slice;
        }
        return -1;
    }

    redraw() {
        if (!this.isStale) requestAnimationFrame(() => this.draw());
        this.isStale = true;
    }

    draw() {
        const { canvas, pen } = this;
        this.isStale = false;
        if (canvas.hidden) return;
        this.width = canvas.clientWidth;
        this.height = canvas.clientHeight;
        canvas.width = this.width * devicePixelRatio;
        canvas.height = this.height * devicePixelRatio;
        pen.scale(devicePixelRatio, devicePixelRatio);
        pen.font = "12px system-ui, sans-serif";
        pen.textBaseline = "middle";
        const hidden = this.lanesTop + this.lanes.rows.length * ROW_HEIGHT - this.height;
        this.scroll = Math.max(Math.min(this.scroll, hidden), 0);

        this.drawRuler();
        this.plots.forEach((plot, i) => this.drawPlot(plot, RULER_HEIGHT + i * PLOT_HEIGHT));
        if (this.request >= 0) this.drawPath(this.lanesTop - PATH_HEIGHT);
        this.within(0, this.lanesTop, () => this.drawLaneNames(hidden));
        this.within(GUTTER, this.lanesTop, () => {
            this.drawRows(this.lanes.rows, this.lit ? 0.22 : 1);
            if (this.lit) this.drawRows(this.lit, 1);
            this.drawArrows();
            this.drawSelection();
        });
        this.within(GUTTER, 0, () => this.drawRange());
    }

    /**
     * @param {number} left
     * @param {number} top
     * @param {() => void} draw
     */
    within(left, top, draw) {
        this.pen.save();
        this.pen.beginPath();
        this.pen.rect(left, top, this.width, this.height);
        this.pen.clip();
        draw();
        this.pen.restore();
    }

    /**
     * @param {string} colour
     * @param {[number, number, number, number]} box
     */
    fill(colour, ...box) {
        this.pen.fillStyle = colour;
        this.pen.fillRect(...box);
    }

    /**
     * Keeps as much of the text's end as there is room for.
     * @param {string} text
     * @param {number} x
     * @param {number} y
     * @param {number} room
     */
    write(text, x, y, room, colour = "--text") {
        const width = this.pen.measureText(text).width;
        const kept = Math.floor(text.length * (room - 10) / width);
        this.pen.fillStyle = this.colour(colour);
        if (width <= room) this.pen.fillText(text, x, y);
        else if (kept >= 3) this.pen.fillText(shorten(text, kept + 1), x, y, room);
    }

    drawRuler() {
        const rough = 110 / this.scale;
        const power = 10 ** Math.floor(Math.log10(rough));
        const step = power * ([1, 2, 5].find(multiple => multiple * power >= rough) || 10);
        const first = Math.ceil(Math.max(this.view.start, 0) / step);
        const digits = Math.max(3 - Math.floor(Math.log10(step) + 1e-9), 0);
        for (let tick = first; tick * step < this.view.end; tick++) {
            const x = Math.round(this.xOf(tick * step));
            const text = tick === first ? `${(tick * step / 1e3).toFixed(digits)} ms`
                                        : `+${formatTime((tick - first) * step)}`;
            this.fill(this.colour("--line"), x, 0, 1, this.height);
            this.write(text, x + 5, RULER_HEIGHT / 2, 105, "--quiet");
        }
        this.fill(this.colour("--line"), 0, RULER_HEIGHT - 1, this.width, 1);
    }

    /**
     * @param {Plot} plot
     * @param {number} top
     */
    drawPlot({ name, series, colour, format }, top) {
        const { pen } = this;
        const bottom = top + PLOT_HEIGHT - 1;
        this.write(name, 10, top + 14, GUTTER - 16);
        /* A plot with negative values stands on the lowest of them, which its reader must be told. */
        const scale = format(0).startsWith("-") ? `${format(0)} to` : "peak";
        this.write(`${scale} ${format(series.peak)}`, 10, top + 30, GUTTER - 16, "--quiet");
        pen.fillStyle = this.colour(colour);
        pen.globalAlpha = 0.6;
        for (let x = GUTTER; x < Math.min(this.width, this.xOf(trace.duration)); x++) {
            const value = series.largest(this.timeAt(x), this.timeAt(x + 1));
            const height = Math.ceil(value / (series.peak || 1) * (PLOT_HEIGHT - 8));
            pen.fillRect(x, bottom - height, 1, height);
        }
        pen.globalAlpha = 1;
        this.fill(this.colour("--line"), 0, bottom, this.width, 1);
    }

    /**
     * The left edge and width of a span, kept near the canvas and at least a pixel wide.
     * @param {number} start
     * @param {number} end
     */
    extent(start, end) {
        const left = Math.max(this.xOf(start), GUTTER - 2);
        return [left, Math.max(Math.min(this.xOf(end), this.width + 2) - left, 1)];
    }

    /** @param {number} top */
    drawPath(top) {
        this.write("critical path", 10, top + PATH_HEIGHT / 2, GUTTER - 16);
        const colours = STATES.map(state => this.colour(state.colour));
        this.within(GUTTER, top, () => {
            let drawnTo = -Infinity;
            for (const step of stepsOf(this.request)) {
                const right = this.xOf(steps.end[step]);
                if (right < drawnTo || right < GUTTER) continue;
                const [left, width] = this.extent(steps.start[step], steps.end[step]);
                if (left > this.width) break;
                this.fill(colours[steps.state[step]], left, top + 5, width, PATH_HEIGHT - 11);
                if (width > 50)
                    this.write(STATES[steps.state[step]].name, left + 5, top + 14, width - 8, "--page");
                drawnTo = left + width;
            }
        });
        this.fill(this.colour("--line"), 0, top + PATH_HEIGHT - 1, this.width, 1);
    }

    /** @param {number} hidden The height of the lanes that does not fit. */
    drawLaneNames(hidden) {
        for (const { name, firstRow, rowCount } of this.lanes.lanes) {
            const bottom = this.yOf(firstRow + rowCount);
            if (bottom < this.lanesTop || this.yOf(firstRow) > this.height) continue;
            this.write(name, 10, this.yOf(firstRow) + ROW_HEIGHT / 2, GUTTER - 16);
            this.fill(this.colour("--line"), 0, bottom - 1, this.width, 1);
        }
        const room = this.height - this.lanesTop;
        const thumb = Math.max(room * room / (room + hidden), 16);
        if (hidden > 0)
            this.fill(this.colour("--quiet"), 1, this.lanesTop + (room - thumb) * this.scroll / hidden, 3, thumb);
    }

    /** @param {number} slice */
    fillOf(slice) {
        const label = slices.label[slice];
        if (!this.fills[label]) {
            const { kind, name, launch } = trace.labels[label];
            /* Launches of one operator share a hue. */
            const hue = hueOf(launch ? launch.op : name);
            this.fills[label] = `hsl(${hue} ${SATURATIONS[kind]}% ${this.colour("--slice-light")})`;
        }
        return this.fills[label];
    }

    /**
     * @param {Row[]} rows
     * @param {number} opacity
     */
    drawRows(rows, opacity) {
        const first = Math.floor(this.scroll / ROW_HEIGHT);
        for (let row = first; row < rows.length && this.yOf(row) < this.height; row++)
            this.drawRow(rows[row], this.yOf(row) + 1, opacity);
        this.pen.globalAlpha = 1;
    }

    /**
     * Slices that share a pixel become one stripe, which is as tall as the pixel is busy.
     * @param {Row} row
     * @param {number} y
     * @param {number} opacity
     */
    drawRow(row, y, opacity) {
        for (let i = row.firstEndingAfter(this.view.start); i < row.members.length;) {
            const slice = row.members[i];
            const [left, width] = this.extent(slices.start[slice], slices.end[slice]);
            if (left > this.width) break;
            const x = width > 1 ? left : Math.floor(left);
            const next = width > 1 ? i + 1 : Math.max(row.firstEndingAfter(this.timeAt(x + 1)), i + 1);
            const busy = width > 1 ? 1
                : (row.busyUntil(this.timeAt(x + 1)) - row.busyUntil(this.timeAt(x))) * this.scale;
            /* Slices that stand out must be seen, however short. */
            const height = this.lit && opacity === 1 ? SLICE_HEIGHT : Math.max(Math.min(busy, 1) * SLICE_HEIGHT, 2);
            this.pen.globalAlpha = opacity;
            this.fill(this.fillOf(slice), x, y + SLICE_HEIGHT - height, width > 4 ? width - 1 : width, height);
            if (width > 32) this.write(labelOf(slice).name, Math.max(left, GUTTER) + 4, y + 10, width - 9);
            i = next;
        }
    }

    /** The chosen slice's and request's messages; or all in view, if they are few enough to read. */
    drawArrows() {
        const { start, end } = this.view;
        let receivers;
        if (this.request >= 0) {
            receivers = stepsOf(this.request).map(step => steps.slice[step]);
        } else {
            const first = firstWhere(allSlices.length, slice => slices.start[slice] >= start);
            const last = firstWhere(allSlices.length, slice => slices.start[slice] > end);
            receivers = last - first > MOST_ARROWS * 20 ? [] : Array.from(allSlices.subarray(first, last));
        }
        const inView = new Set(receivers.filter(
            slice => slices.sender[slice] >= 0 && slices.start[slice] >= start && slices.sent[slice] <= end));
        if (inView.size <= MOST_ARROWS) for (const slice of inView) this.drawArrow(slice, "--quiet");
        if (this.slice >= 0 && slices.sender[this.slice] >= 0) this.drawArrow(this.slice, "--accent");
    }

    /**
     * @param {number} receiver
     * @param {string} colour
     */
    drawArrow(receiver, colour) {
        const { pen } = this;
        const rows = [slices.sender[receiver], receiver].map(this.lanes.rowOf);
        if (rows.includes(-1)) return;
        const [y0, y1] = rows.map(row => this.yOf(row) + ROW_HEIGHT / 2);
        const [x0, x1] = [slices.sent[receiver], slices.start[receiver]].map(
            time => Math.min(Math.max(this.xOf(time), -this.width), 2 * this.width));
        const lift = y0 === y1 ? ROW_HEIGHT / 2 : 0;
        pen.strokeStyle = pen.fillStyle = this.colour(colour);
        pen.beginPath();
        pen.moveTo(x0, y0);
        pen.bezierCurveTo((x0 + x1) / 2, y0 - lift, Math.min((x0 + x1) / 2, x1 - 10), y1 - lift, x1 - 4, y1);
        pen.stroke();
        pen.fill(new Path2D(`M${x1} ${y1} l-6 -3.5 v7 z`));
    }

    drawRange() {
        if (!this.range || this.range.end < this.view.start) return;
        const [left, width] = this.extent(this.range.start, this.range.end);
        this.fill(this.colour("--accent"), left, RULER_HEIGHT - 3, width, 3);
        this.pen.globalAlpha = 0.12;
        this.fill(this.colour("--accent"), left, 0, width, this.height);
    }

    drawSelection() {
        if (this.slice < 0 || this.lanes.rowOf(this.slice) < 0 || slices.end[this.slice] < this.view.start) return;
        const [left, width] = this.extent(slices.start[this.slice], slices.end[this.slice]);
        this.pen.strokeStyle = this.colour("--accent");
        this.pen.lineWidth = 2;
        this.pen.strokeRect(left, this.yOf(this.lanes.rowOf(this.slice)) + 1, width, ROW_HEIGHT - 3);
    }
}
