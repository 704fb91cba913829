// Every setting of a queue, in a form.
import { call, path, schemaOf } from '../../core/api.js';
import { may, operates, owns } from '../../core/viewer.js';
import { toast } from '../../ui/dialog.js';
import { h } from '../../ui/dom.js';
import { form } from '../../ui/form.js';

export const groups = [
  { title: 'What enters', about: 'Topics, conditions and repeats', names: ['subscriptions', 'selector', 'dedup_window', 'incoming'] },
  {
    title: 'Who gets it', about: 'How consumers share the work',
    names: ['access', 'partitions', 'key', 'max_consumers', 'max_unacked', 'rebalance_delay', 'handoff_timeout', 'allow_qos0', 'outgoing'],
  },
  { title: 'Order', about: 'By arrival, priority or key', names: ['type', 'sort_key', 'last_value_key'] },
  {
    title: 'Limits', about: 'How much it holds, and what happens then',
    names: ['quota', 'max_messages', 'overflow', 'reject_on_discard', 'low_priority_limit', 'low_priority_below'],
  },
  { title: 'Time', about: 'Delays and time to live', names: ['delivery_delay', 'max_ttl', 'min_ttl', 'respect_ttl'] },
  {
    title: 'Failure', about: 'Retries and the dead message queue',
    names: ['ack_timeout', 'max_redeliveries', 'dead_queue', 'redelivery_delay', 'redelivery_multiplier', 'redelivery_max_delay', 'respect_dmq_eligible'],
  },
  { title: 'Durability', about: 'What survives a restart', names: ['persistence', 'retention', 'durable'] },
  { title: 'Rights', about: 'Who may use it', names: ['owner', 'permission'] },
  { title: 'Alerts', about: 'An empty level turns one off', names: ['alerts'] },
  { title: 'Push', about: 'Deliver to a URL; an empty one turns it off', names: ['push'] },
  { title: 'More' },
];

export const options = () => ({ push: { hidden: !operates(), help: 'Only admins without a tenant see and change this.' }, 'push.secret': { secret: true } });

// patchOf says "off" as the API wants it: an emptied alert would get its default back, and a push needs a URL.
export function patchOf(changes) {
  const patch = { ...changes };
  if (patch.alerts) patch.alerts = Object.fromEntries(Object.entries(patch.alerts).map(([kind, levels]) => [kind, levels ?? 'none']));
  if (patch.push?.url === '') patch.push = null;
  return patch;
}

export async function settingsTab({ queue, refresh }) {
  const schema = await schemaOf('patchQueue'), node = h('div');
  const locked = !owns(queue) && 'Only the owner or an admin may change these.' +
    (may(queue, 'modify-topic') ? ' You may change the subscriptions, on their own tab.' : '');

  // Only what was changed is sent, so another's change to the rest is kept.
  async function submit(changes) {
    const focused = document.activeElement.id, scrolled = window.scrollY;
    reload(await call('PATCH', path`v1/queues/${queue.name}`, { body: patchOf(changes) }));
    (document.getElementById(focused) ?? node.querySelector('.submit button'))?.focus({ preventScroll: true });
    window.scrollTo(0, scrolled);
    toast('Saved the settings.');
    refresh();
  }

  function reload(values) {
    node.replaceChildren(form({ schema, values, groups, options: options(), locked, submit, verb: 'Save', counted: true }));
  }
  reload(queue);
  return { node, reload };
}
