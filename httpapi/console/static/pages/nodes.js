// The nodes of the cluster, as the one that answers sees them.
import { get } from '../core/api.js';
import { bytes, compact, count, duration, moment, ranges, sentence, since } from '../core/format.js';
import { h, update } from '../ui/dom.js';
import { by, byText, list } from '../ui/list.js';
import { live } from '../ui/live.js';
import { badge, heading, none, notice, tile } from '../ui/parts.js';

const allShards = 64;
const tones = { serving: 'good', joining: 'calm', leaving: 'warn', unreachable: 'bad' };

const brief = (seconds) => (seconds < 1 ? `${compact(seconds * 1000)} ms` : seconds < 60 ? `${compact(seconds)} s` : duration(seconds));

// A node has no link to itself, and is never behind itself.
const figure = (title, name, write, help, kind = 'number.extra') => ({
  title, help, kind, compare: by((n) => n[name]), cell: (n) => (n.self ? none() : write(n[name])),
});

const columns = [
  {
    title: 'Node', compare: byText((n) => n.name),
    cell: (n) => [h('span.name', n.name), n.self && [' ', badge('This one', 'quiet', 'It answered, and these are its figures of the others.')]],
  },
  { title: 'State', compare: byText((n) => n.state), cell: (n) => badge(sentence(n.state), tones[n.state]) },
  { title: 'Shards', kind: 'number', compare: by((n) => n.shards.length), cell: (n) => h('b', count(n.shards.length)) },
  { title: 'Numbers', kind: 'wide.extra', help: 'The shards that it runs.', cell: (n) => none(ranges(n.shards) || undefined) },
  figure('Lag', 'lag', brief, 'Since it last renewed its place. Past --node-timeout, others take its shards.', 'number'),
  figure('Round trip', 'round_trip', brief, 'An answer over its link, with the wait behind other traffic.'),
  figure('Backlog', 'backlog', bytes, 'What waits to be sent to it.'),
  { title: 'Address', kind: 'extra', help: 'Where other nodes connect to it.', cell: (n) => n.address ?? none() },
  { title: 'Version', kind: 'extra', compare: byText((n) => n.version), cell: (n) => n.version },
  { title: 'Up for', kind: 'extra', compare: byText((n) => n.joined_at), cell: (n) => h('span', { title: moment(n.joined_at) }, since(n.joined_at)) },
];

function summary(nodes) {
  const served = nodes.filter((n) => n.state !== 'unreachable').reduce((sum, n) => sum + n.shards.length, 0);
  const [slowest] = nodes.filter((n) => !n.self).sort(by((n) => n.lag));
  return [
    served < allShards && notice('warn', 'Some shards are between nodes. Publishes to their queues wait until one takes them.'),
    h('div.tiles',
      tile('Serving', `${count(nodes.filter((n) => n.state === 'serving').length)} of ${count(nodes.length)}`,
        nodes.length > 1 ? 'nodes' : 'node; processes with the same --redis are one broker'),
      tile('Shards', `${count(served)} of ${count(allShards)}`, 'have a node'),
      slowest && tile('Longest lag', brief(slowest.lag), slowest.name)),
  ];
}

export async function nodesPage({ signal }) {
  const top = h('div.stack');
  const table = list({ noun: 'node', columns, key: (n) => n.id, text: (n) => [n.name, n.state, n.address, n.version].join(' ') });
  const { banner } = await live(signal, async () => {
    const { nodes } = await get('v1/nodes', signal);
    update(top, summary(nodes));
    table.show(nodes);
  });
  return [heading('Nodes'), banner, top, table.node];
}
