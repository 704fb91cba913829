// Draws a trend's samples.
import { compact, count, duration, rate } from '../core/format.js';
import { historySeconds } from '../core/trend.js';
import { h, svg } from './dom.js';

const size = 100;
const frame = { viewBox: `0 0 ${size} ${size}`, preserveAspectRatio: 'none' };

// ceiling is a round number, at or above n, whose half is round too.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 2)));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= Math.max(n, 2));
}

// plot returns a line and the area under it, for one of the samples' figures.
function plot(samples, figure, x, top) {
  const points = samples.map((s) => `${x(s).toFixed(2)},${(size - (size * s[figure]) / top).toFixed(2)}`).join(' ');
  return svg(`g.${figure}`,
    svg('polygon', { points: `${x(samples[0]).toFixed(2)},${size} ${points} ${size},${size}` }),
    svg('polyline', { points }));
}

function chart(title, samples, series, write) {
  const last = samples.at(-1);
  const legend = series.map(({ figure, label }) => h(`span.key.${figure}`, label, ' ', h('b', last ? write(last[figure]) : '…')));
  const head = h('figcaption', h('h2', title), legend);
  if (samples.length < 2) return h('figure.card.chart', head, h('div.plot.waiting', 'Taking the first samples…'));

  const span = Math.min(historySeconds, Math.max(30, last.at - samples[0].at));
  const top = ceiling(Math.max(...series.flatMap(({ figure }) => samples.map((s) => s[figure]))));
  const x = (sample) => size - (size * (last.at - sample.at)) / span;
  const readings = samples.map((s) => {
    const width = (size * s.seconds) / span;
    const text = series.map(({ figure, label }) => `${label} ${write(s[figure])}`).join(', ');
    return svg('rect.reading', { x: (x(s) - width / 2).toFixed(2), width: width.toFixed(2), height: size },
      svg('title', `${duration(last.at - s.at)} ago: ${text}`));
  });
  return h('figure.card.chart', head, h('div.plot',
    h('div.scale', [top, top / 2, 0].map((n) => h('span', compact(n)))),
    svg('svg', { ...frame, role: 'img', 'aria-label': `${title} over the last ${duration(span)}` },
      svg('path.grid', { d: `M0 0H${size}M0 ${size / 2}H${size}M0 ${size}H${size}` }),
      series.map(({ figure }) => plot(samples, figure, x, top)), readings),
    h('div.times', h('span', `${duration(span)} ago`), h('span', 'now'))));
}

// charts shows the rate in against the rate out, and the depth.
export function charts({ samples }) {
  return h('div.pair',
    chart('Rate', samples, [{ figure: 'in', label: 'In' }, { figure: 'out', label: 'Out' }], rate),
    chart('Depth', samples, [{ figure: 'depth', label: 'Held' }], count));
}

// sparkline is a small chart of the latest rates in and out.
export function sparkline(trend) {
  const samples = trend.samples.slice(-30);
  const top = Math.max(...samples.flatMap((s) => [s.in, s.out]), 0);
  if (samples.length < 2 || top === 0) return undefined;
  const x = (sample) => (size * (sample.at - samples[0].at)) / (samples.at(-1).at - samples[0].at);
  return svg('svg.sparkline', { ...frame, 'aria-hidden': true }, ['in', 'out'].map((figure) => plot(samples, figure, x, top)));
}
