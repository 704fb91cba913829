// Bridges: links to other brokers, and mirrors to a standby site.
import { count, duration, plural, sentence, since } from '../core/format.js';
import { h } from '../ui/dom.js';
import { by } from '../ui/list.js';
import { badge, emptyState, none, notice, queueAnchor } from '../ui/parts.js';
import { resourcePage } from '../ui/resource.js';

const tones = { connected: 'good', hindered: 'warn', held: 'warn', connecting: 'bad' };

const figure = (title, value) => ({
  title, kind: 'number.extra', compare: by(({ stats }) => value(stats)), cell: ({ stats }) => (value(stats) ? count(value(stats)) : none()),
});

const lagOf = ({ lag, lag_age: age }) => `${plural(lag, 'message')}, the oldest for ${duration(age)}`;

const carries = (bridge) => (bridge.mirror ? `mirrors ${plural(bridge.mirror.length, 'queue')}` : ['out', 'in'].filter((way) => bridge[way]).join(' and '));

function intro({ name, queue, stats }) {
  if (!name) return undefined;
  return h('div.stack',
    stats.problem && notice('bad', sentence(stats.problem)),
    notice('quiet', `${sentence(stats.state)} for ${since(stats.since)}.`,
      queue && [' What it has yet to send waits in ', queueAnchor(queue), stats.lag ? `: ${lagOf(stats)}.` : '.']),
    stats.mirrors?.map((mirror) => notice(mirror.problem ? 'warn' : 'quiet', queueAnchor(mirror.queue),
      mirror.lag ? ` has yet to copy ${lagOf(mirror)}.` : ' has nothing to copy.', ` Its standby last held ${plural(mirror.standby_depth, 'message')}.`)),
    stats.last_error && stats.last_error !== stats.problem &&
      notice('warn', h('b', `Last error, ${since(stats.last_error_at)} ago. `), sentence(stats.last_error)));
}

const bridges = {
  noun: 'bridge', title: 'Bridges', operation: 'putBridge',
  columns: [
    { title: 'State', cell: ({ stats }) => badge(sentence(stats.state), tones[stats.state], stats.problem) },
    { title: 'To', kind: 'wide.extra', cell: (bridge) => h('code', bridge.url) },
    { title: 'Carries', kind: 'extra', cell: carries },
    { title: 'Lag', kind: 'number', compare: by(({ stats }) => stats.lag), cell: ({ stats }) => (stats.lag ? `${count(stats.lag)} · ${duration(stats.lag_age)}` : none()) },
    figure('Sent', (stats) => stats.sent), figure('Received', (stats) => stats.received), figure('Refused', (stats) => stats.refused + stats.dropped),
  ],
  empty: (adding) => emptyState('No bridges yet',
    h('p', 'A bridge carries topics to and from another MQTT broker, or mirrors queues to a standby Sluice.'), adding),
  groups: [
    { names: ['name', 'url', 'username', 'password'] },
    { title: 'Topics', about: 'What goes out and comes in', names: ['out', 'in', 'local_prefix', 'remote_prefix'] },
    { title: 'Standby', about: 'In place of topics: queues to mirror', names: ['mirror', 'ack_propagation'] },
    { title: 'Connection', about: 'Version, client id and TLS', folded: true },
  ],
  options: { password: { secret: true } },
  defaults: { ack_propagation: true },
  intro,
  deletion: 'Nothing more is carried or mirrored. Its queue stays with what it holds, and so does a standby.',
};

export const bridgesPage = (place) => resourcePage(bridges, place);
