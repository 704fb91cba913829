// Webhooks: addresses at which other services' events become messages.
import { count, sentence, since } from '../core/format.js';
import { h } from '../ui/dom.js';
import { by } from '../ui/list.js';
import { badge, emptyState, none, notice, queueAnchor } from '../ui/parts.js';
import { resourcePage } from '../ui/resource.js';

const figure = (title, name) => ({
  title, kind: 'number.extra', compare: by((hook) => hook.stats[name]), cell: (hook) => (hook.stats[name] ? count(hook.stats[name]) : none()),
});

function intro({ name, path, url, stats }) {
  const refusal = stats?.last_refusal;
  return name && h('div.stack',
    notice('quiet', 'The sender posts to ', h('code', url ?? path), '. Events that no queue takes are kept in ',
      stats.unrouted ? queueAnchor(`${name}_unrouted`) : h('code', `${name}_unrouted`), '.'),
    refusal && notice('warn', h('b', `Last refusal, ${since(refusal.at)} ago. `), sentence(refusal.reason)));
}

const webhooks = {
  noun: 'webhook', title: 'Webhooks', operation: 'putWebhook',
  columns: [
    { title: 'Verified as', cell: (hook) => badge(hook.verify, 'calm') },
    { title: 'Topic', kind: 'wide.extra', cell: (hook) => h('code', hook.topic || `hooks/${hook.name}`) },
    figure('Accepted', 'accepted'), figure('Unrouted', 'unrouted'), figure('Repeats', 'duplicate'), figure('Refused', 'refused'),
  ],
  empty: (adding) => emptyState('No webhooks yet',
    h('p', 'A webhook checks the signature of each event from a service such as GitHub or Stripe, and publishes it on a topic.'), adding),
  groups: [
    { names: ['name', 'verify', 'secret'] },
    { title: 'Message', about: 'What an event becomes', names: ['topic', 'key', 'event_id'] },
    { title: 'More', about: 'Rotating secrets, and other senders', folded: true },
  ],
  options: { secret: { secret: true } },
  intro,
  deletion: 'Its sender is refused from then on. Events that are stored stay.',
};

export const webhooksPage = (place) => resourcePage(webhooks, place);
