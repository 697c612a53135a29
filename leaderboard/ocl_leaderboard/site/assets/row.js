// A row's page.
"use strict";

if (DATA.seeds.length) {
  const series = DATA.seeds.map((seed, slot) => ({ ...seed, slot }));
  new Figure("curves", (view) => curvesChart(view, series, { hasLegend: true }));
}
if (DATA.confusions) new Figure("confusions", (view) => confusionChart(view, DATA.confusions));
