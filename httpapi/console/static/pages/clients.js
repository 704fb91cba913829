// MQTT clients, and the sessions that wait for theirs to return.
import { call, get, path } from '../core/api.js';
import { count, moment, plural, since } from '../core/format.js';
import { confirm } from '../ui/dialog.js';
import { h } from '../ui/dom.js';
import { by, byText, list } from '../ui/list.js';
import { live } from '../ui/live.js';
import { forEach } from '../ui/operations.js';
import { badge, button, chips, command, emptyState, heading, none } from '../ui/parts.js';

const changedAt = (c) => c.connected_at ?? c.disconnected_at;

function state(c) {
  const expiry = c.expires_at && `Its session ends on ${moment(c.expires_at)}.`;
  return [c.connected ? badge('Connected', 'good') : badge('Away', 'quiet', expiry), ' ', none(`for ${since(changedAt(c))}`)];
}

const figure = (title, name, help) => ({
  title, help, kind: 'number.extra', compare: by((c) => c.stats[name]), cell: (c) => (c.stats[name] ? count(c.stats[name]) : none()),
});

const columns = [
  { title: 'Client', kind: 'wide', compare: byText((c) => c.id), cell: (c) => h('span.name', c.id) },
  { title: 'State', compare: byText((c) => `${c.connected ? 'a' : 'b'}${changedAt(c)}`), cell: state },
  { title: 'User', kind: 'extra', compare: byText((c) => c.user ?? ''), cell: (c) => c.user ?? none() },
  { title: 'Address', kind: 'extra', cell: (c) => c.address ?? none() },
  { title: 'Node', kind: 'extra', compare: byText((c) => c.node ?? ''), cell: (c) => c.node ?? none(), when: (c) => c.node },
  { title: 'MQTT', kind: 'extra', cell: (c) => c.protocol ?? none() },
  { title: 'Session', kind: 'extra', cell: (c) => (c.persistent ? 'stored' : none('clean')) },
  { title: 'Subscriptions', kind: 'wide.extra', cell: (c) => chips(c.subscriptions) },
  figure('Waiting', 'depth', 'Messages that wait for the client.'),
  figure('Dropped', 'dropped', 'Messages that the client will never get.'),
];

const noClients = () => emptyState('No MQTT client is connected',
  h('p', 'Clients show here while they are connected, and for as long as their sessions are stored. Try:'), command("mosquitto_sub -t 'orders/#'"));

function actions(clients, done) {
  function offer(verb, targets, address, { content, past, dangerous }) {
    const amount = plural(targets.length, 'client');
    async function ask() {
      const remaining = [...targets];
      const act = (progress, stop) => forEach(remaining, progress, stop, (c) => call('DELETE', address(c))).then(() => `${past} ${amount}.`);
      if (await confirm({ title: `${verb} ${amount}?`, content: h('p', content), verb, dangerous, act })) done();
    }
    return targets.length > 0 && button(verb, ask, dangerous ? 'danger' : 'plain');
  }
  const waiting = clients.reduce((sum, c) => sum + c.stats.depth, 0);
  return [
    offer('Disconnect', clients.filter((c) => c.connected), (c) => path`v1/clients/${c.id}`,
      { past: 'Disconnected', content: 'Stored sessions stay, and most clients connect again by themselves.' }),
    offer('Forget', clients, (c) => path`v1/clients/${c.id}/session`,
      { past: 'Forgot', dangerous: true, content: `This ends connections and deletes sessions, with their subscriptions and ${plural(waiting, 'waiting message')}.` }),
  ];
}

export async function clientsPage({ signal }) {
  const clients = list({
    noun: 'client', columns, key: (c) => c.id, empty: noClients,
    text: (c) => [c.id, c.user, c.address, c.node, c.connected ? 'connected' : 'away', ...c.subscriptions].join(' '),
    actions, changed: () => refresh(),
  });
  const { banner, refresh } = await live(signal, async () => clients.show((await get('v1/clients', signal)).clients));
  return [heading('Clients'), banner, clients.node];
}
