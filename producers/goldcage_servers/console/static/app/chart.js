// A small chart over time, whose figure follows the pointer or the arrow keys.

import { h, show } from "./dom.js";
import { clock, duration } from "./text.js";

const SECONDS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800,
];

/** The least round number that is no smaller than `value`. */
function ceiling(value, timed) {
  if (timed) return SECONDS.find((each) => each >= value) ?? ceiling(value / 3600) * 3600;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 5, 10].find((each) => each * power >= value * 0.999);
}

/** The stretches of a series that have no gap, each a list of [x, y] in percent. */
function stretches(points, read, x, y, step) {
  const found = [[]];
  for (const point of points) {
    const value = read(point);
    if (value == null || point.seconds > 3 * step) found.push([]);
    if (value != null) found.at(-1).push([x(point), y(value)].map((each) => each.toFixed(2)));
  }
  return found.filter((stretch) => stretch.length);
}

export class Chart {
  /** Each of `series` is {name, tone, read}. `least` keeps a quiet chart from magnifying noise. */
  constructor({ title, series, format, least, timed = false }) {
    Object.assign(this, { title, series, format, least, timed });
    this.node = h("figure.chart");
    this.cursor = null;
  }

  /** `present` has the figures to show while no point is picked. */
  update({ points, present, from, to, step }) {
    Object.assign(this, { points, present, from, to, step });
    this.draw();
  }

  pick(point) {
    this.cursor = point?.at ?? null;
    this.draw();
  }

  follow(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const at = this.from + ((event.clientX - box.left) / box.width) * (this.to - this.from);
    const nearer = (a, b) => (Math.abs(b.at - at) < Math.abs(a.at - at) ? b : a);
    this.pick(this.points.reduce(nearer, this.points[0]));
  }

  move(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    const at = this.points.findIndex((point) => point.at === this.cursor);
    this.pick(at < 0 ? this.points.at(-1) : this.points[Math.max(0, at + by)]);
  }

  draw() {
    const { points, series, format } = this;
    const values = points.flatMap((point) => series.map((each) => each.read(point) ?? 0));
    const top = ceiling(Math.max(this.least, ...values), this.timed);
    const x = (point) => (100 * (point.at - this.from)) / (this.to - this.from);
    const y = (value) => 100 - (100 * value) / top;
    const picked = points.find((point) => point.at === this.cursor);

    const figures = series.map(({ name, tone, read }) => {
      const value = read(picked ?? this.present);
      return h(
        `span.${tone}`,
        h("b", value == null ? "–" : format(value)),
        name && h("small", name),
      );
    });
    const paths = series.map(({ tone, read }, at) => {
      const lines = stretches(points, read, x, y, this.step);
      const area = lines.map((line) => `M${line[0][0]},100L${line.join("L")}V100Z`);
      const drawn = points.some(read) ? lines : [];
      const dots = drawn.filter((line) => line.length === 1).map((line) => `M${line}h0`);
      return [
        h(`path.area.${tone}`, { d: at ? "" : area.join("") }),
        h(`path.dots.${tone}`, { d: dots.join("") }),
        h(`path.${tone}`, { d: drawn.map((line) => `M${line.join("L")}`).join("") }),
      ];
    });
    const cursor = picked && h("line", { x1: x(picked), x2: x(picked), y1: 0, y2: 100 });
    const plot = {
      tabindex: 0,
      role: "img",
      "aria-label": `${this.title}, at most ${format(Math.max(0, ...values))}`,
      onpointermove: (event) => this.follow(event),
      onpointerleave: () => this.pick(null),
      onblur: () => this.pick(null),
      onkeydown: (event) => this.move(event),
    };
    show(
      this.node,
      h("figcaption", this.title, picked && h("time", clock(picked.at))),
      h("p.figures", figures),
      h(
        "div.plot",
        plot,
        h("small", values.some(Boolean) && format(top)),
        h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, paths.reverse(), cursor),
      ),
      h("p.axis", h("span", `${duration((this.to - this.from) / 1000)} ago`), h("span", "now")),
    );
  }
}
