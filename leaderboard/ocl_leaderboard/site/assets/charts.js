// The charts, as Vega-Lite. Names reach them only as data, never inside an expression.
"use strict";

const TIP = { expr: "datum.tip" };
const FIT = { type: "fit-x", contains: "padding" };
const quantitative = (field, more) => ({ field, type: "quantitative", ...more });
const isNarrow = (view) => view.width < 520;

function nothingToDraw(view, text) {
  const mark = { type: "text", text, fontSize: 14, fill: view.theme.muted };
  return { width: view.width, height: 120, autosize: FIT, data: { values: [{}] }, mark };
}

// `series` are { name, slot, curve, level }, and a curve's points are [samples, mean, std].
function curvesChart(view, series, { hasLegend = view.isExport } = {}) {
  if (!series.length) return nothingToDraw(view, "No curve is picked.");
  const shown = ([, mean, std]) => mean.toFixed(2) + (std === undefined ? "" : ` ± ${std.toFixed(2)}`);
  const points = series.flatMap(({ name, slot, curve, level }) =>
    curve.map(([samples, mean, std = 0]) => ({
      name, slot, level, samples, mean, low: Math.max(mean - std, 0), high: Math.min(mean + std, 100),
    })),
  );

  // One invisible column for each time, so that a tooltip needs no aim.
  const times = [...new Set(points.filter((p) => !p.level).map((p) => p.samples))].sort((a, b) => a - b);
  const byTime = series.map(({ curve }) => new Map(curve.map((point) => [point[0], point])));
  const columns = times.map((samples, index) => {
    const lines = series
      .map((each, n) => ({ ...each, point: each.level ? each.curve[0] : byTime[n].get(samples) }))
      .filter(({ point }) => point)
      .sort((a, b) => b.point[1] - a.point[1])
      .map(({ name, slot, point }) => ({ name, slot, value: shown(point) }));
    return {
      samples,
      start: index ? (times[index - 1] + samples) / 2 : 0,
      stop: (samples + (times[index + 1] ?? samples)) / 2,
      tip: { heading: `After ${samples.toLocaleString("en")} samples`, lines },
    };
  });

  const strokes = series.map(({ slot }) => strokeOf(slot, view.theme));
  const legend = hasLegend && {
    title: null, labelLimit: 0, symbolLimit: 0, symbolSize: 400, labelColor: view.theme.text,
    ...(view.isExport ? {} : { orient: "top", columns: isNarrow(view) ? 3 : 0 }),
  };
  const byName = (range, legend) => ({
    field: "name", type: "nominal", scale: { domain: series.map(({ name }) => name), range }, legend,
  });
  const colour = (legend) => byName(strokes.map((stroke) => stroke.colour), legend || null);
  const x = quantitative("samples", {
    title: "Samples seen",
    scale: { zero: true, nice: false },
    axis: { tickCount: isNarrow(view) ? 4 : 8, grid: false },
  });
  const y = (field) =>
    quantitative(field, { title: "Accuracy on the classes seen (%)", scale: { zero: false }, axis: { tickCount: 7 } });
  const layer = [
    {
      mark: { type: "area", opacity: series.length > 10 ? 0.06 : 0.14 },
      encoding: { x, y: y("low"), y2: { field: "high" }, color: colour() },
    },
    {
      mark: { type: "line", strokeWidth: 2, strokeJoin: "round" },
      encoding: {
        x, y: y("mean"), color: colour(legend),
        strokeDash: byName(strokes.map((stroke) => stroke.dash), legend || null),
      },
    },
  ];
  if (times.length && times.length <= 25) {
    layer.push({
      transform: [{ filter: "!datum.level" }],
      mark: { type: "circle", size: 26, opacity: 1 },
      encoding: { x, y: y("mean"), color: colour() },
    });
  }
  if (!view.isExport && columns.length) {
    const select = { type: "point", on: "pointerover", clear: "pointerout" };
    layer.push({
      data: { values: columns },
      params: [{ name: "hover", select }],
      mark: { type: "rect", fill: view.theme.plain, tooltip: TIP },
      encoding: {
        x: { ...x, field: "start" },
        x2: { field: "stop" },
        opacity: { condition: { param: "hover", empty: false, value: 0.12 }, value: 0 },
      },
    });
  }
  return {
    width: view.isExport ? 440 : view.width,
    height: isNarrow(view) || view.isExport ? 280 : 380,
    autosize: FIT,
    data: { values: points },
    layer,
    resolve: { scale: { color: "independent", strokeDash: "independent" } },
  };
}

// Points that overlap share a label and a tip, since their own could be taken for each other's.
function labelPiles(points, longest, pixelsBetween) {
  const piles = [];
  for (const point of points) {
    const pile = piles.find(([top]) => pixelsBetween(top, point) < 13);
    if (pile) pile.push(point);
    else piles.push([point]);
  }
  // The end of a name is what tells the rows of a sweep apart.
  const short = ({ name }) => (name.length > longest ? `${name.slice(0, 9)}…${name.slice(10 - longest)}` : name);
  for (const [top, ...others] of piles) {
    const rest = others.length > 1 ? ` +${others.length}` : others.map((p) => `, ${short(p)}`).join("");
    top.label = short(top) + rest;
    top.tip.lines.push(...others.slice(0, 15).map((point) => point.tip.lines[0]));
    for (const point of others) Object.assign(point, { label: "", tip: top.tip });
  }
}

// `rows` are { name, slot, competes, cost, costText, score, text }. A row with no curve has the slot -1.
function costChart(view, rows, { costTitle, unit, scoreTitle }) {
  if (!rows.length) return nothingToDraw(view, `No row has both ${scoreTitle} and ${unit}.`);
  // A logarithmic axis has no 0, so that stands a decade below the least cost.
  const decades = rows.filter((row) => row.cost > 0).map((row) => Math.log10(row.cost));
  const hasZero = decades.length < rows.length;
  const floor = 10 ** (decades.length ? Math.floor(Math.min(...decades)) - 1 : 0);
  const points = rows.map((row) => ({
    ...row,
    x: row.cost || floor,
    colour: row.slot < 0 ? view.theme.plain : strokeOf(row.slot, view.theme).colour,
    tip: {
      heading: `${scoreTitle} and ${unit}`,
      lines: [{ name: row.name, value: `${row.text}, ${row.costText}`, slot: row.slot }],
    },
  }));
  const front = [];
  for (const point of points.toSorted((a, b) => a.x - b.x || b.score - a.score)) {
    if (point.competes && point.score > (front.at(-1)?.score ?? -Infinity)) front.push(point);
  }
  // Labels are placed in this order, for as long as there is room.
  const urgency = (point) => 200 * front.includes(point) + 100 * (point.slot >= 0) + point.score;
  points.sort((a, b) => urgency(b) - urgency(a));
  const [width, height] = [view.isExport ? 480 : view.width, isNarrow(view) ? 320 : 360];

  const xs = points.map((point) => point.x);
  const [least, most] = [Math.min(...xs), Math.max(...xs)];
  const margin = Math.max((most / least) ** 0.08, 1.3);
  const domain = [least / margin, most * margin ** 2];
  const scores = points.map((point) => point.score);
  const range = Math.max(Math.max(...scores) - Math.min(...scores), 1);
  labelPiles(points, view.isExport ? 40 : 24, (a, b) => {
    const across = (Math.log(a.x / b.x) / Math.log(domain[1] / domain[0])) * width;
    return Math.hypot(across, ((a.score - b.score) / range) * height);
  });
  const steps = most / least > 300 ? [1] : most / least > 3 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const values = Array.from({ length: 30 }, (_, power) => steps.map((step) => step * 10 ** power))
    .flat()
    .concat(hasZero ? [floor] : [])
    .filter((value) => value >= domain[0] && value <= domain[1])
    .filter((value) => !hasZero || value === floor || value >= floor * 10)
    .sort((a, b) => a - b);
  const labelExpr = `${hasZero} && datum.value == ${floor} ? '0' : format(datum.value, '~s')`;
  const position = {
    x: quantitative("x", {
      title: costTitle,
      scale: { type: "log", domain, nice: false },
      axis: { values: [...new Set(values)], labelExpr, labelOverlap: "greedy" },
    }),
    y: quantitative("score", {
      title: `${scoreTitle} (%)`, scale: { zero: false, padding: 14 }, axis: { tickCount: 6 },
    }),
  };
  const frontLine = {
    name: "front",
    data: { values: front },
    mark: { type: "line", interpolate: "step-after", stroke: view.theme.plain, strokeWidth: 1 },
    encoding: position,
  };
  const colour = { field: "colour", type: "nominal", scale: null };
  return {
    width,
    height,
    autosize: FIT,
    layer: [
      ...(front.length > 1 ? [frontLine] : []),
      {
        name: "points",
        data: { values: points },
        mark: { type: "point", size: 55, strokeWidth: 1.5, opacity: 1, tooltip: TIP },
        encoding: {
          ...position,
          stroke: colour,
          fill: { condition: { test: "datum.competes", ...colour }, value: view.theme.page },
        },
      },
    ],
    addMarks: [
      {
        type: "text",
        from: { data: "points_marks" },
        interactive: false,
        encode: {
          enter: {
            text: { field: "datum.label" },
            fill: { value: view.theme.text },
            fontSize: { value: 11 },
          },
        },
        transform: [
          {
            type: "label",
            size: { signal: "[width, height]" },
            anchor: ["right", "left", "top", "top-right", "bottom"],
            offset: [3],
            avoidMarks: front.length > 1 ? ["front_marks"] : [],
          },
        ],
      },
    ],
  };
}

function confusionChart(view, { classes, names, perRow, cells: encoded }) {
  const cells = new Uint32Array(Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0)).buffer);
  const totals = names.map(() => 0);
  const values = [];
  for (let index = 0; index < cells.length; index += 2) {
    const [truth, taken] = [Math.floor(cells[index] / names.length), cells[index] % names.length];
    totals[truth] += cells[index + 1];
    values.push({ truth, taken, images: cells[index + 1] });
  }
  for (const cell of values) {
    [cell.y, cell.y2, cell.x, cell.x2] = [cell.truth, cell.truth + 1, cell.taken, cell.taken + 1].map(
      (row) => Math.min(row * perRow, classes),
    );
    cell.share = (100 * cell.images) / totals[cell.truth];
    const line = { name: `taken for ${names[cell.taken]}`, value: `${cell.images} of ${totals[cell.truth]}` };
    cell.tip = { heading: names[cell.truth], lines: [line] };
  }
  const isNamed = classes <= 20;
  const named = {
    values: names.map((_, row) => row + 0.5),
    labelExpr: "names[floor(datum.value)]",
    labelLimit: 90,
    labelOverlap: false,
    labelFlush: false,
    ticks: false,
    labelPadding: 6,
  };
  const along = (field, title, more) =>
    quantitative(field, {
      title: `${title}, in order of arrival`,
      scale: { domain: [0, classes], nice: false, reverse: field === "y" },
      axis: { grid: false, ...(isNamed ? { ...named, ...more } : { tickCount: 5 }) },
    });
  const side = Math.min(view.width - (isNamed ? 125 : 60), 440);
  return {
    width: side,
    height: side,
    params: [{ name: "names", value: names }],
    data: { values },
    mark: { type: "rect", tooltip: TIP },
    encoding: {
      x: along("x", "Predicted class", { labelAngle: -50, labelAlign: "right", labelBaseline: "middle" }),
      x2: { field: "x2" },
      y: along("y", "True class"),
      y2: { field: "y2" },
      color: quantitative("share", {
        title: "Share of the true class (%)",
        scale: { type: "sqrt", domain: [0, 100], range: "heatmap" },
        legend: { orient: "bottom", gradientLength: 160, gradientThickness: 10, values: [0, 25, 100] },
      }),
    },
  };
}

// The spec is the picture of `ocl-bench stream plot`.
function streamChart(view, { vconcat, $schema, ...rest }) {
  const legend = isNarrow(view) ? { orient: "bottom", gradientThickness: 10 } : {};
  const width = view.width - (isNarrow(view) ? 85 : 230); // room for the names and the legend
  const panels = vconcat.map((panel) => ({ ...panel, width }));
  return structuredClone({ vconcat: panels, ...rest, config: { legend } });
}
