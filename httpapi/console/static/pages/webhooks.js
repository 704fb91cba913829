// Webhooks: addresses at which other services' events become messages.
import { h } from '../ui/dom.js';
import { badge, emptyState, notice, queueAnchor } from '../ui/parts.js';
import { resourcePage } from '../ui/resource.js';

const webhooks = {
  noun: 'webhook', title: 'Webhooks', operation: 'putWebhook',
  columns: [
    { title: 'Verified as', cell: (hook) => badge(hook.verify, 'calm') },
    { title: 'Path', kind: 'wide.extra', cell: (hook) => h('code', `/hooks/${hook.name}`) },
    { title: 'Topic', kind: 'wide.extra', cell: (hook) => h('code', hook.topic || `hooks/${hook.name}`) },
  ],
  empty: (adding) => emptyState('No webhooks yet',
    h('p', 'A webhook checks the signature of each event from a service such as GitHub or Stripe, and publishes it on a topic.'), adding),
  groups: [
    { names: ['name', 'verify', 'secret'] },
    { title: 'Message', about: 'What an event becomes', names: ['topic', 'key', 'event_id'] },
    { title: 'More', about: 'Rotating secrets, and other senders', folded: true },
  ],
  options: { secret: { secret: true } },
  intro: (name) => name && notice('quiet', 'The sender posts to ', h('code', `/hooks/${name}`), '. Events that no queue takes are kept in ', queueAnchor(`${name}_unrouted`), '.'),
  deletion: 'Its sender is refused from then on. Events that are stored stay.',
};

export const webhooksPage = (place) => resourcePage(webhooks, place);
