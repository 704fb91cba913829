// The topic filters that feed a queue.
import { call, path } from '../../core/api.js';
import { may } from '../../core/viewer.js';
import { confirm, toast } from '../../ui/dialog.js';
import { h, update } from '../../ui/dom.js';
import { byText, list } from '../../ui/list.js';
import { badge, button, card, emptyState, facts, notice, problemNotice } from '../../ui/parts.js';

const examples = [
  ['meters/+/reading', '+ is any one level'],
  ['paint/red*', 'one level that starts with red'],
  ['meters/#', 'meters and everything below'],
  ['meters/>', 'everything below meters'],
  ['!meters/test/#', 'excludes, whatever the others say'],
];

export function subscriptionsTab({ queue, refresh }) {
  const editable = may(queue, 'modify-topic');
  const change = (method, filter) => call(method, path`v1/queues/${queue.name}/subscriptions`, { body: { subscriptions: [filter] } });

  async function remove(filter) {
    const content = h('p', h('code', filter), filter.startsWith('!') ? ' will no longer keep messages out.' : ' will bring no more messages. Those held stay.');
    const act = () => change('DELETE', filter).then(() => 'Removed the subscription.');
    if (await confirm({ title: 'Remove this subscription?', content, verb: 'Remove', dangerous: true, act })) refresh();
  }

  const input = h('input', { type: 'text', name: 'subscription', 'aria-label': 'Topic filter', placeholder: 'orders/#', required: true, autocomplete: 'off' });
  const outcome = h('div.outcome'), selector = h('div.stack');
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await change('POST', input.value.trim());
      input.value = '';
      update(outcome);
      toast('Added the subscription.');
      refresh();
    } catch (problem) {
      update(outcome, problemNotice(problem));
    }
  }

  const filters = list({
    noun: 'subscription', key: String, text: String,
    empty: () => emptyState('No subscriptions', h('p', 'Only dead messages and those published to ', h('code', `$queue/${queue.name}`), ' enter this queue.')),
    columns: [
      { title: 'Filter', kind: 'wide', compare: byText(String), cell: (filter) => h('code', filter) },
      { title: 'Effect', cell: (filter) => (filter.startsWith('!') ? badge('Excludes', 'warn') : badge('Includes', 'good')) },
      { title: '', kind: 'number', cell: (filter) => editable && button('Remove', () => remove(filter), 'quiet') },
    ],
  });
  const adding = card('Add a subscription',
    editable ? h('form.inline', { onsubmit }, input, h('button.primary', 'Add')) : h('p.muted', 'That needs the permission modify-topic on this queue.'),
    outcome, facts(examples.map(([filter, meaning]) => [h('code', filter), meaning])));
  function show(latest) {
    update(selector, latest.selector && notice('quiet', 'A message must also meet the selector ', h('code', latest.selector)));
    filters.show(latest.subscriptions);
  }
  return { node: h('div.stack', selector, h('div.pair', filters.node, adding)), show };
}
