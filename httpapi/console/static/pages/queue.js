// One queue: its name, operations and tabs.
import { get, path as address } from '../core/api.js';
import { count, plural } from '../core/format.js';
import { assess } from '../core/health.js';
import { link, queueLink } from '../core/place.js';
import { trendOf } from '../core/trend.js';
import { h, update } from '../ui/dom.js';
import { live } from '../ui/live.js';
import { operationButtons } from '../ui/operations.js';
import { badge } from '../ui/parts.js';
import { consumersTab } from './queue/consumers.js';
import { messagesTab } from './queue/messages.js';
import { partitionsTab } from './queue/partitions.js';
import { settingsTab } from './queue/settings.js';
import { subscriptionsTab } from './queue/subscriptions.js';
import { summaryTab } from './queue/summary.js';

// A tab opens with {queue, query, signal, refresh}, and gives its node. It may
// also give show(queue), for each update, and reload(), for after an operation.
const tabs = [
  { title: 'Summary', path: [], open: summaryTab },
  { title: 'Messages', path: ['messages'], open: messagesTab, tally: (q) => q.stats.depth },
  { title: 'Consumers', path: ['consumers'], open: consumersTab, tally: (q) => q.stats.consumers },
  { title: 'Partitions', path: ['partitions'], open: partitionsTab, tally: (q) => q.partitions },
  { title: 'Subscriptions', path: ['subscriptions'], open: subscriptionsTab, tally: (q) => q.subscriptions.length },
  { title: 'Settings', path: ['settings'], open: settingsTab },
];

function header(queue, current, done) {
  const traits = [
    queue.partitions ? plural(queue.partitions, 'partition') : queue.access,
    queue.type !== 'standard' && queue.type, queue.push && 'pushed to a URL', !queue.durable && 'not durable', queue.owner && `owned by ${queue.owner}`,
  ];
  return [
    h('div.heading',
      h('div', h('h1', h('span.name', queue.name), badge(queue.state.label, queue.state.tone)), h('p.muted', traits.filter(Boolean).join(' · '))),
      h('div.actions', h('a.button', { href: link(['publish'], { topic: `$queue/${queue.name}` }) }, 'Publish'), operationButtons([queue], done))),
    h('nav.tabs', { 'aria-label': 'Parts of the queue' }, tabs.map((tab) =>
      h('a', { href: queueLink(queue.name, ...tab.path), 'aria-current': tab === current ? 'page' : undefined },
        tab.title, tab.tally?.(queue) > 0 && h('span.tally', count(tab.tally(queue)))))),
  ];
}

export async function queuePage({ path: [name = '', part], query, signal }) {
  const current = tabs.find((tab) => tab.path[0] === part) ?? tabs[0];
  const head = h('div.stack');
  let queue, view, isDead;

  function done(verb) {
    if (verb === 'Delete') {
      location.hash = link([]);
      return;
    }
    refresh().then(() => view.reload?.(queue));
  }

  const { banner, refresh } = await live(signal, async () => {
    const asked = performance.now();
    const [latest, { alerts }] = await Promise.all([get(address`v1/queues/${name}`, signal), get('v1/alerts', signal)]);
    // A dead message queue may have any name, so its first message tells.
    if (isDead === undefined && latest.stats.depth > 0) {
      const { messages } = await get(address`v1/queues/${name}/messages?limit=1`, signal);
      isDead = Boolean(messages[0]?.dead);
    }
    trendOf(name).observe(asked / 1000, latest.stats);
    queue = assess(latest, trendOf(name), alerts.filter((alert) => alert.queue === name), isDead);
    update(head, header(queue, current, done));
    view?.show?.(queue);
  });
  view = await current.open({ queue, query, signal, refresh });
  view.show?.(queue);
  return [head, banner, view.node];
}
