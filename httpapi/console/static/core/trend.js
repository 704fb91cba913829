// Turns a queue's totals into rates. The history starts when the tab opens, and lives in it alone.

export const historySeconds = 300;
const rateSamples = 5;
// A longer pause between two looks, as in a hidden tab, starts the history again.
const longestGap = 60;

const counters = ['in', 'out', 'refused', 'redelivered'];

export class Trend {
  // Each sample is {at, seconds, depth} and a rate for each counter, over the seconds before it.
  samples = [];
  #totals;

  // observe takes a queue's stats at a time in seconds, and keeps so many samples at most.
  observe(at, stats, keep = Infinity) {
    const totals = {
      at, in: stats.enqueued, out: stats.dequeued + stats.dead + stats.discarded - stats.skipped,
      refused: stats.refused, redelivered: stats.redelivered,
    };
    const before = this.#totals;
    const seconds = at - before?.at;
    if (seconds < (this.samples.length ? 1.5 : 0.5)) return; // so short a sample would be mostly noise
    this.#totals = totals;
    if (!before || seconds > longestGap) {
      this.samples = [];
      return;
    }
    const sample = { at, seconds, depth: stats.depth };
    for (const name of counters) sample[name] = Math.max(0, totals[name] - before[name]) / seconds; // totals can be reset
    this.add(sample, keep);
  }

  add(sample, keep = Infinity) {
    if (sample.at === this.samples.at(-1)?.at) return;
    this.samples.push(sample);
    while (this.samples.length > keep || this.samples[0].at < sample.at - historySeconds) this.samples.shift();
  }

  // rate is a counter's recent average, or undefined before the first sample.
  rate(name) {
    let events = 0, seconds = 0;
    for (let i = Math.max(0, this.samples.length - rateSamples); i < this.samples.length; i++) {
      events += this.samples[i][name] * this.samples[i].seconds;
      seconds += this.samples[i].seconds;
    }
    return seconds ? events / seconds : undefined;
  }
}

const trends = new Map();

export function trendOf(queueName) {
  if (!trends.has(queueName)) trends.set(queueName, new Trend());
  return trends.get(queueName);
}

// total is the trend of all queues together.
export const total = new Trend();

// observeAll takes every queue that the viewer sees, and forgets those that are gone.
export function observeAll(at, queues) {
  const keep = Math.max(2 * rateSamples, 100_000 / queues.length);
  const sum = { at, seconds: 0, depth: 0, in: 0, out: 0 };
  for (const { name, stats } of queues) {
    const trend = trendOf(name);
    trend.observe(at, stats, keep);
    const sample = trend.samples.at(-1);
    sum.depth += stats.depth;
    sum.in += sample?.in ?? 0;
    sum.out += sample?.out ?? 0;
    if (sample?.at === at) sum.seconds = sample.seconds;
  }
  if (sum.seconds) total.add(sum);
  if (trends.size > queues.length) {
    const names = new Set(queues.map((queue) => queue.name));
    for (const name of trends.keys()) if (!names.has(name)) trends.delete(name);
  }
}
