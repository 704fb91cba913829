// Browses a queue's messages, and consumes none.
import { call, get, path } from '../../core/api.js';
import { count, moment, plural, sentence, since } from '../../core/format.js';
import { deadQueueOf } from '../../core/health.js';
import { link, messageLink, remember } from '../../core/place.js';
import { may } from '../../core/viewer.js';
import { confirm } from '../../ui/dialog.js';
import { h, update } from '../../ui/dom.js';
import { forEach, redriving } from '../../ui/operations.js';
import { badge, button, emptyState, facts, none, notice, problemNotice, queueAnchor } from '../../ui/parts.js';
import { bytesOf, hexOf, payloadView } from '../../ui/payload.js';
import { Selection, table } from '../../ui/table.js';

const pageSize = 50, previewLength = 120;

const states = { pending: ['Pending'], dispatched: ['Open', 'good'], delayed: ['Delayed', 'warn'], dying: ['Dying', 'bad'] };

const failuresOf = (m) => m.failures || m.dead?.failures || 0;

function preview(m) {
  if (m.payload_base64 === undefined) return m.payload?.slice(0, previewLength);
  return hexOf(bytesOf({ payload_base64: m.payload_base64.slice(0, 32) }));
}

function failures(m) {
  const error = (text) => text && h('p', 'Last error: ', h('code', text));
  return [
    m.dead && notice('bad', h('p', h('b', `Dead: ${m.dead.reason}. `), 'It left ', queueAnchor(m.dead.from), ` after ${plural(m.dead.failures, 'failure')}.`), error(m.dead.last_error)),
    m.failures > 0 && notice('warn', h('p', h('b', `${plural(m.failures, 'failure')} `), 'in this queue.'), error(m.last_error)),
  ];
}

function headers(queue, m) {
  return facts([
    ['ID', h('a', { href: messageLink(queue.name, m.id), title: 'A link to this message' }, m.id)],
    ['Topic', m.topic], ['Published', moment(m.published_at)], ['Expires', m.expires_at && moment(m.expires_at)],
    ['Content type', m.content_type], ['Key', m.key], ['Partition', m.partition], ['Priority', m.priority], ['Deliveries', m.delivery_count || undefined],
    ['Response topic', m.response_topic], ['Correlation data', m.correlation_data ?? m.correlation_data_base64],
    ...Object.entries(m.properties ?? {}).filter(([name]) => !name.startsWith('sluice-dead-')).map(([name, value]) => [h('code', name), value || none('empty')]),
  ]);
}

function nothingFound(queue, selector, after) {
  if (after) return emptyState('No more messages');
  const deadQueue = queue.stats.dead > 0 && deadQueueOf(queue);
  const elsewhere = deadQueue && h('a.button', { href: link(['queues', deadQueue, 'messages'], { selector }) }, `Look in ${deadQueue}`);
  if (selector) return emptyState('No message here meets the selector', h('p', 'One that was here has been acked, discarded or moved to the dead message queue.'), elsewhere);
  return emptyState('This queue is empty', h('p', 'Messages show here from their arrival until they are acked.'),
    h('div.actions', h('a.button', { href: link(['publish'], { topic: `$queue/${queue.name}` }) }, 'Publish a test message'), elsewhere));
}

export async function messagesTab({ queue, query, signal, refresh }) {
  let selector = query.get('selector') ?? '', after = query.get('after') ?? '', opened = query.get('open'), view;
  let page = { messages: [] }, problem, asked = 0;
  // The API pages forwards only, so the way back is remembered.
  const earlier = [];
  const selection = may(queue, 'consume') ? new Selection(draw) : undefined;
  const summary = h('div.actions'), body = h('div');
  const input = h('input', {
    type: 'search', name: 'selector', value: selector, 'aria-label': 'Selector', autocomplete: 'off', spellcheck: 'false',
    placeholder: "Selector, such as topic LIKE 'orders/%' AND priority > 4",
  });

  async function reload() {
    if (signal.aborted) return;
    remember({ selector, after });
    const turn = ++asked;
    const answer = await get(path`v1/queues/${queue.name}/messages?limit=${pageSize}&after=${after}&selector=${selector}`, signal).catch((failure) => failure);
    if (turn !== asked) return;
    problem = answer instanceof Error ? answer : undefined;
    page = problem ? { messages: [] } : answer;
    selection?.keepOnly(page.messages.map((m) => m.id));
    draw();
  }

  function turnTo(place) {
    after = place;
    reload();
  }

  function onsubmit(event) {
    event.preventDefault();
    selector = input.value.trim();
    earlier.length = 0;
    turnTo('');
  }

  function toggle(id) {
    opened = opened === id ? undefined : id;
    view = undefined;
    remember({ open: opened });
    draw();
  }

  async function ask(dialog) {
    await confirm(dialog);
    refresh();
    reload();
  }

  function redrive() {
    const { title, content, work, outcome } = redriving([queue], [...selection]);
    ask({ title, content, verb: 'Redrive', act: () => work(queue).then(outcome) });
  }

  function remove() {
    const ids = [...selection], amount = plural(ids.length, 'message');
    const work = (id) => call('DELETE', path`v1/queues/${queue.name}/messages/${id}`);
    ask({
      title: `Delete ${amount} from ${queue.name}?`, content: h('p', 'This cannot be undone.'), verb: 'Delete', dangerous: true,
      act: (progress, stop) => forEach(ids, progress, stop, work).then(() => `Deleted ${amount}.`),
    });
  }

  const columns = [
    { title: 'Topic', kind: 'wide', cell: (m) => h('button.disclose', { type: 'button', 'aria-expanded': m.id === opened, onclick: () => toggle(m.id) }, m.topic) },
    { title: 'Payload', kind: 'preview.extra', cell: (m) => h('code', preview(m)) },
    { title: 'State', cell: (m) => (m.dead && m.state === 'pending' ? badge(sentence(m.dead.reason), 'bad') : badge(...(states[m.state] ?? [m.state]))) },
    { title: 'Failures', kind: 'number.extra', cell: (m) => (failuresOf(m) ? count(failuresOf(m)) : none()) },
    { title: 'Age', kind: 'number.extra', cell: (m) => since(m.published_at) },
  ];

  function detail(m) {
    const choose = (name) => {
      view = name;
      draw();
    };
    return m.id === opened && h('div.stack', failures(m), h('div.message', payloadView(m, view, choose), headers(queue, m)));
  }

  function pager() {
    const forward = () => {
      earlier.push(after);
      turnTo(page.next);
    };
    return Boolean(after || page.next) && h('div.pager',
      h('button', { type: 'button', disabled: !after, onclick: () => turnTo(earlier.pop() ?? '') }, 'Older'),
      h('button', { type: 'button', disabled: !page.next, onclick: forward }, 'Newer'));
  }

  function draw() {
    const { messages } = page;
    update(summary, selection?.size
      ? [h('b', `${count(selection.size)} selected`),
        messages.some((m) => m.dead && selection.has(m.id)) && button('Redrive selected', redrive), button('Delete selected', remove, 'danger')]
      : [h('span.muted', 'Oldest first. Browsing consumes nothing.'), button('Refresh', reload)]);
    if (problem) return update(body, h('div.group', problemNotice(problem)));
    update(body, messages.length ? table(columns, messages, { key: (m) => m.id, selection, after: detail }) : nothingFound(queue, selector, after), pager());
  }

  await reload();
  return { node: h('section.card.flush', h('div.toolbar', h('form.inline', { onsubmit }, input, h('button', 'Search')), summary), body), reload };
}
