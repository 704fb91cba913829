// All queues, worst first, under the broker's own figures.
import { get } from '../core/api.js';
import { bytes, count, duration, plural, rate, sentence, since } from '../core/format.js';
import { assess, deadQueueOf, isTroubled, timeToDrain, worstFirst } from '../core/health.js';
import { link } from '../core/place.js';
import { observeAll, total, trendOf } from '../core/trend.js';
import { mayCreateQueues, viewer } from '../core/viewer.js';
import { charts, sparkline } from '../ui/chart.js';
import { h, update } from '../ui/dom.js';
import { by, byText, list } from '../ui/list.js';
import { live } from '../ui/live.js';
import { operationButtons } from '../ui/operations.js';
import { badge, command, emptyState, gauge, heading, none, notice, queueAnchor, tile } from '../ui/parts.js';

const alertsShown = 4;

// The list leaves out every figure that is zero.
const noStats = {
  depth: 0, pending: 0, dispatched: 0, bytes: 0, oldest_age: 0, consumers: 0,
  enqueued: 0, dequeued: 0, redelivered: 0, dead: 0, discarded: 0, skipped: 0, refused: 0,
};

const orNone = (n, write) => (n === 0 ? none() : write(n));

const columns = [
  { title: 'Queue', kind: 'wide', compare: byText((q) => q.name), cell: (q) => queueAnchor(q.name) },
  { title: 'State', compare: worstFirst, cell: (q) => badge(q.state.label, q.state.tone, q.state.why(q)) },
  { title: 'Depth', kind: 'number', compare: by((q) => q.stats.depth), cell: (q) => orNone(q.stats.depth, count) },
  { title: 'Oldest', kind: 'number.extra', compare: by((q) => q.stats.oldest_age), cell: (q) => orNone(q.stats.oldest_age, duration) },
  { title: 'In', kind: 'number.extra', compare: by((q) => q.in), cell: (q) => orNone(q.in, rate) },
  { title: 'Out', kind: 'number.extra', compare: by((q) => q.out), cell: (q) => orNone(q.out, rate) },
  { title: 'In and out', kind: 'extra', cell: (q) => sparkline(q.trend) },
  { title: 'Drains in', kind: 'number.extra', help: 'The time until it is empty, at the present rates.', compare: by((q) => q.drain), cell: timeToDrain },
  { title: 'Quota', kind: 'number.extra', help: 'Of quota or max_messages, whichever is fuller.', compare: by((q) => q.fullness), cell: (q) => gauge(q.fullness) },
  { title: 'Consumers', kind: 'number.extra', compare: by((q) => q.stats.consumers), cell: (q) => orNone(q.stats.consumers, count) },
];

const newQueue = () => mayCreateQueues() && h('a.button.primary', { href: link(['new-queue']) }, 'New queue');

function noQueues() {
  if (!mayCreateQueues()) return emptyState('No queue is open to you', h('p', 'You see the queues that you own, and those whose permission is read-only or more.'));
  return emptyState('No queues yet',
    h('p', 'A queue keeps every message whose topic matches its subscriptions, until a consumer acks it. Make one here, or in a terminal:'),
    command("sluice queue create orders --subscriptions 'orders/#'"), newQueue());
}

function spoolTile(status) {
  if (status.unavailable) return tile(['Spool', badge('Out of reach', 'bad')], '–', 'see the notice above');
  if (status.spool_room === undefined) return tile('Stored', bytes(status.spool_held), 'no limit is set');
  const share = status.spool_held / Math.max(1, status.spool_held + status.spool_room);
  const state = status.spool_room === 0 ? badge('Full', 'bad') : share >= 0.8 ? badge('Filling', 'warn') : badge('Healthy', 'good');
  return tile(['Spool', state], bytes(status.spool_held), `${bytes(status.spool_room)} of room left`);
}

function tiles(queues, status) {
  let depth = 0, size = 0, troubled = 0, oldest = queues[0];
  for (const queue of queues) {
    depth += queue.stats.depth;
    size += queue.stats.bytes;
    if (isTroubled(queue.state)) troubled++;
    if (queue.stats.oldest_age > oldest.stats.oldest_age) oldest = queue;
  }
  return h('div.tiles',
    tile('Need attention', count(troubled), `of ${plural(queues.length, 'queue')}`),
    tile('Messages held', count(depth), bytes(size)),
    depth ? tile('Oldest message', duration(oldest.stats.oldest_age), 'in ', queueAnchor(oldest.name)) : tile('Oldest message', '–', 'nothing waits'),
    status && tile('Published since start', count(status.published), `${count(status.unrouted)} unrouted, ${count(status.refused)} refused`),
    status && spoolTile(status));
}

// An alert is about a queue, or about "bridge:[<tenant>/]<name>".
function subjectOf({ queue }) {
  const [, tenant = '', bridge] = queue.match(/^bridge:(?:(.+)\/)?(.+)/) ?? [];
  return bridge ? h('a.name', { href: link(['bridges', bridge], { tenant }) }, queue) : queueAnchor(queue);
}

function alertList(alerts, all, showAll) {
  const hidden = all ? 0 : alerts.length - alertsShown;
  return alerts.length > 0 && notice('bad', h('ul.alerts',
    alerts.slice(0, all ? undefined : alertsShown).map((alert) =>
      h('li', h('span', subjectOf(alert), ' ', sentence(alert.detail)), h('span.muted', `${alert.kind} alert for ${since(alert.at)}`))),
    hidden > 0 && h('li', h('button.quiet', { type: 'button', onclick: showAll }, `Show ${count(hidden)} more`))));
}

async function survey(signal) {
  const asked = performance.now();
  const [{ queues }, { alerts }, status] = await Promise.all([
    get('v1/queue-stats', signal), get('v1/alerts', signal), viewer.admin && get('v1/status', signal),
  ]);
  for (const queue of queues) queue.stats = { ...noStats, ...queue.stats };
  observeAll(asked / 1000, queues);
  const alertsOf = Map.groupBy(alerts, (alert) => alert.queue), deadQueues = new Set(queues.map(deadQueueOf));
  for (const queue of queues) assess(queue, trendOf(queue.name), alertsOf.get(queue.name) ?? [], deadQueues.has(queue.name));
  return { queues, alerts, status };
}

export async function overviewPage({ signal }) {
  const top = h('div.stack');
  let latest, allAlerts = false;
  const queueList = list({
    noun: 'queue', columns, sortedBy: 'State', key: (q) => q.name, text: (q) => `${q.name} ${q.state.label}`, empty: noQueues,
    actions: operationButtons, changed: () => refresh(),
  });

  function showAllAlerts() {
    allAlerts = true;
    draw();
  }

  function draw() {
    const { queues, alerts, status } = latest;
    update(top, queues.length > 0 && [tiles(queues, status), charts(total)], alertList(alerts, allAlerts, showAllAlerts));
    queueList.show(queues);
  }

  const { banner, refresh } = await live(signal, async () => {
    try {
      latest = await survey(signal);
    } catch (problem) {
      if (latest?.status) latest.status.unavailable = true;
      throw problem;
    } finally {
      if (latest) draw();
    }
  });
  return [heading('Queues', newQueue()), banner, top, queueList.node];
}
