// Shows a chart's values at a cursor that follows the pointer or the arrow keys.

const MAX_CURSOR_DISTANCE = 5; // percent of the chart width
const cursors = new WeakMap();

function getCursor(plot) {
  if (!cursors.has(plot)) {
    const chart = plot.closest(".chart");
    const cells = [...chart.querySelectorAll(".cursor-time, .key b")];
    const defaultTexts = cells.map((cell) => cell.textContent);
    cursors.set(plot, { readings: JSON.parse(plot.dataset.readings), cells, defaultTexts, index: null });
  }
  return cursors.get(plot);
}

// An `index` of null hides the cursor.
function moveCursor(plot, index) {
  const cursor = getCursor(plot);
  const line = plot.querySelector(".cursor");
  const reading = cursor.readings[index];
  const texts = reading ? [reading[1], ...reading[2].map((text) => text || "–")] : cursor.defaultTexts;
  cursor.index = reading ? index : null;
  cursor.cells.forEach((cell, n) => (cell.textContent = texts[n]));
  line.setAttribute("visibility", reading ? "visible" : "hidden");
  if (reading) for (const end of ["x1", "x2"]) line.setAttribute(end, `${reading[0]}%`);
}

function addPlotListener(type, handler) {
  document.addEventListener(type, (event) => {
    const plot = event.target.closest?.("[data-readings]");
    if (plot) handler(plot, event);
  });
}

addPlotListener("pointermove", (plot, event) => {
  const box = plot.getBoundingClientRect();
  const x = (100 * (event.clientX - box.left)) / box.width;
  const distances = getCursor(plot).readings.map((reading) => Math.abs(reading[0] - x));
  const minDistance = Math.min(...distances);
  moveCursor(plot, minDistance <= MAX_CURSOR_DISTANCE ? distances.indexOf(minDistance) : null);
});

addPlotListener("keydown", (plot, event) => {
  if (event.key === "Escape") return moveCursor(plot, null);
  const { readings, index } = getCursor(plot);
  const lastIndex = readings.length - 1;
  const from = index ?? lastIndex + 1;
  const step = event.shiftKey ? 10 : 1;
  const to = { ArrowLeft: from - step, ArrowRight: from + step, Home: 0, End: lastIndex }[event.key];
  if (to === undefined || event.altKey) return;
  event.preventDefault();
  moveCursor(plot, Math.max(0, Math.min(lastIndex, to)));
});

addPlotListener("pointerout", (plot) => moveCursor(plot, null));
addPlotListener("focusout", (plot) => moveCursor(plot, null));
