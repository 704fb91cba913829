// Publishes a test message, and shows which queues its topic reaches.
import { call, get, path, Problem, schemaOf } from '../core/api.js';
import { count, plural } from '../core/format.js';
import { link, messageLink, remember } from '../core/place.js';
import { mayCreateQueues, viewer } from '../core/viewer.js';
import { h, update } from '../ui/dom.js';
import { form } from '../ui/form.js';
import { badge, card, heading, notice, problemNotice, queueAnchor } from '../ui/parts.js';

const typingPauseMs = 150, queuesShown = 50;

const groups = [
  { names: ['topic', 'payload'] },
  { title: 'Headers', about: 'Key, priority and properties', folded: true, names: ['content_type', 'key', 'priority', 'properties'] },
  { title: 'More', about: 'Timing, replies and binary payloads', folded: true },
];

const options = { payload: { rows: 7, help: 'Any text. A binary payload goes under More, in base64.' }, id: { hidden: true } };

const visible = () => (viewer.admin ? '' : ' that you may see');

async function route(topic, signal) {
  const [, queue] = topic.match(/^\$queue\/([^/]+)/) ?? [];
  return queue ? [queue] : (await get(path`v1/route?topic=${topic}`, signal)).queues;
}

function queueList(names, after) {
  return h('ul.affected', names.slice(0, queuesShown).map((name) => h('li', queueAnchor(name), after?.(name))),
    names.length > queuesShown && h('li.muted', `and ${count(names.length - queuesShown)} more`));
}

function routing(topic, queues) {
  if (queues.length) return [h('p.muted', `This topic reaches ${plural(queues.length, 'queue')}, selectors permitting.`), queueList(queues)];
  return [
    notice('warn', `No queue${visible()} subscribes to this topic, so only MQTT subscribers would get the message.`),
    mayCreateQueues() && h('a.button', { href: link(['new-queue'], { subscription: topic }) }, 'Create a queue for it'),
  ];
}

function receipt({ id, queues, duplicate }, routed) {
  const stored = new Set(queues);
  const verdict = duplicate ? 'It is a repeat, and was not stored again.' : `Stored in ${plural(queues.length, 'queue')}${visible()}.`;
  const fate = (name) => (stored.has(name)
    ? h('a', { href: messageLink(name, id) }, 'Show the message')
    : badge('Skipped', 'warn', 'Its selector did not match, or it is full or paused.'));
  return card('Published', notice(queues.length ? 'good' : 'warn', h('p', verdict), id && h('p', h('code', id))), queueList([...new Set([...queues, ...routed])], fate));
}

export async function publishPage({ query, signal }) {
  const routes = h('div.stack', { 'aria-live': 'polite' }), result = h('div', { 'aria-live': 'polite' });
  let timer;

  async function submit(message) {
    update(result);
    const { results: [outcome] } = await call('POST', 'v1/publish', { body: [message] });
    if (outcome.error) throw new Problem(outcome.error);
    update(result, receipt(outcome, await route(message.topic)));
    result.scrollIntoView({ block: 'nearest' });
  }

  const node = form({ schema: await schemaOf('publishBatch'), values: {}, groups, options, submit, verb: 'Publish' });
  const input = node.elements.topic;

  async function showRoute() {
    const topic = input.value;
    if (signal.aborted) return;
    remember({ topic });
    const content = topic === ''
      ? h('p.muted', 'Type a topic to see the queues that subscribe to it. ', h('code', '$queue/NAME'), ' goes to one queue alone.')
      : await route(topic, signal).then((queues) => routing(topic, queues), problemNotice);
    if (topic === input.value) update(routes, content);
  }

  Object.assign(input, { value: query.get('topic') ?? '', placeholder: 'orders/eu/created', autofocus: true });
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(showRoute, typingPauseMs);
  };
  await showRoute();
  return [heading('Publish a test message'), h('div.pair.publish', node, h('div.stack', card('Where it goes', routes), result))];
}
