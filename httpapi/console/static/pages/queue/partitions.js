// A queue's partitions: who owns each, how far it lags, and how uneven they are.
import { bytes, count, duration, plural } from '../../core/format.js';
import { queueLink } from '../../core/place.js';
import { h, update } from '../../ui/dom.js';
import { by, byText, list } from '../../ui/list.js';
import { badge, bar, emptyState, none, notice, tile } from '../../ui/parts.js';

// A partition is hot at this many times the average lag, unless it holds too little to matter.
const hotSkew = 2, hotDepth = 100;

const isHot = (p) => p.skew >= hotSkew && p.depth >= hotDepth;
const times = (skew) => `${skew.toFixed(1)}×`;

function owner(p) {
  return [p.consumer ? h('span.name', p.consumer) : none('nobody'), p.moving && badge('Moving', 'warn', 'It waits for messages that are open at its former owner.')];
}

const columns = [
  { title: 'Partition', compare: by((p) => -p.partition), cell: (p) => p.partition },
  { title: 'Owner', kind: 'wide', compare: byText((p) => p.consumer ?? ''), cell: owner },
  {
    title: 'Lag', kind: 'number', help: 'Messages held.', compare: by((p) => p.depth),
    cell: (p) => h('span.gauge.long', bar(p.share, isHot(p) ? 'warn' : 'calm'), h('span', count(p.depth))),
  },
  { title: 'Skew', kind: 'number', help: 'Its lag against the average.', compare: by((p) => p.skew), cell: (p) => (p.depth ? times(p.skew) : none()) },
  { title: 'Oldest', kind: 'number.extra', compare: by((p) => p.oldest_age), cell: (p) => (p.depth ? duration(p.oldest_age) : none()) },
  { title: 'Open', kind: 'number.extra', compare: by((p) => p.dispatched), cell: (p) => count(p.dispatched) },
  { title: 'Size', kind: 'number.extra', compare: by((p) => p.bytes), cell: (p) => bytes(p.bytes) },
];

function noPartitions({ name }) {
  return emptyState('This queue has no partitions',
    h('p', 'Partitions share a queue among consumers and keep each key in order. They can be added while traffic flows.'),
    h('a.button', { href: queueLink(name, 'settings') }, 'Open the settings'));
}

function summary(queue, partitions) {
  const deepest = partitions.reduce((a, b) => (b.depth > a.depth ? b : a));
  return [
    isHot(deepest) && notice('warn', h('b', `Partition ${deepest.partition} is hot. `),
      'Either a few keys carry much of the traffic, or its owner is slow. More consumers help with neither.'),
    h('div.tiles',
      tile('Owned', `${count(partitions.filter((p) => p.consumer).length)} of ${count(partitions.length)}`, `by ${plural(queue.stats.consumers, 'consumer')}`),
      tile('Largest lag', count(deepest.depth), deepest.depth ? `in partition ${deepest.partition}` : 'nothing waits'),
      tile('Skew', deepest.depth ? times(deepest.skew) : '–', 'the largest lag against the average'),
      tile('Key', h('code', queue.key || 'default'), queue.key ? 'picks the partition' : "the publisher's key, else the topic")),
  ];
}

export function partitionsTab({ queue }) {
  const top = h('div.stack');
  const table = list({ noun: 'partition', columns, key: (p) => `p${p.partition}`, text: (p) => `${p.partition} ${p.consumer ?? ''}`, empty: () => noPartitions(queue) });
  function show(latest) {
    const all = latest.partitions ? latest.stats.per_partition : [];
    const depths = all.map((p) => p.depth), average = depths.reduce((a, b) => a + b, 0) / all.length, most = Math.max(1, ...depths);
    const partitions = all.map((p) => ({ ...p, skew: p.depth / average || 0, share: p.depth / most }));
    update(top, partitions.length > 0 && summary(latest, partitions));
    table.show(partitions);
  }
  return { node: h('div.stack', top, table.node), show };
}
