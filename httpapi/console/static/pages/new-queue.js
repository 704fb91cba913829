// Makes a queue.
import { create, path, Problem, schemaOf } from '../core/api.js';
import { queueLink } from '../core/place.js';
import { mayCreateQueues, viewer } from '../core/viewer.js';
import { toast } from '../ui/dialog.js';
import { h } from '../ui/dom.js';
import { form } from '../ui/form.js';
import { emptyState, heading } from '../ui/parts.js';
import { groups, options, patchOf } from './queue/settings.js';

const first = ['name', 'subscriptions', 'access', 'partitions'];

export async function newQueuePage({ query }) {
  if (!mayCreateQueues()) return emptyState('You may not create queues', h('p', 'An admin can allow it, under your user’s create_queues.'));
  const settings = await schemaOf('putQueue');
  const allowed = viewer.admin ? '' : ` You may use: ${viewer.create_queues.join(', ')}`;
  const name = { type: 'string', description: `Letters, digits, dots, hyphens and underscores.${allowed}` };
  const defaults = Object.fromEntries(Object.entries(settings.properties).map(([key, property]) => [key, property.default]));

  async function submit({ name: typed = '', ...changes }) {
    const queue = typed.trim();
    if (/^\.*$/.test(queue)) throw new Problem({ field: 'name', detail: 'give the queue a name' });
    await create(path`v1/queues/${queue}`, patchOf(changes));
    toast(`Created ${queue}.`);
    location.hash = queueLink(queue);
  }

  const rest = groups.map((group) => ({ ...group, folded: true, names: group.names?.filter((key) => !first.includes(key)) }));
  const node = form({
    schema: { properties: { name, ...settings.properties } }, values: defaults, options: options(),
    submit, verb: 'Create queue', groups: [{ names: first }, ...rest],
  });
  node.elements.subscriptions.value = query.get('subscription') ?? '';
  node.elements.name.autofocus = true;
  return [heading('New queue'), node];
}
