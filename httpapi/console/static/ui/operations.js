// Promotes, pauses, resumes, purges, redrives and deletes queues, one or many, after saying how much is affected.
import { call, path, Problem } from '../core/api.js';
import { count, plural } from '../core/format.js';
import { may, owns } from '../core/viewer.js';
import { confirm } from './dialog.js';
import { h } from './dom.js';
import { button, notice } from './parts.js';

const namesShown = 8, atOnce = 4;

const held = (queues) => queues.reduce((sum, queue) => sum + queue.stats.depth, 0);
const named = (queues) => (queues.length === 1 ? queues[0].name : plural(queues.length, 'queue'));

// forEach works through items, a few at once, and reports progress. It starts
// no more once signal aborts. Items that are done leave the list, so a retry takes only the rest.
export async function forEach(items, progress, signal, work) {
  const waiting = [...items], all = items.length, failures = [];
  items.length = 0;
  await Promise.all(Array.from({ length: atOnce }, async () => {
    while (waiting.length && !signal.aborted) {
      const item = waiting.shift();
      try {
        await work(item);
      } catch (problem) {
        items.push(item);
        failures.push(problem);
      }
      if (all > 1) progress(`${count(all - waiting.length)} of ${count(all)}…`);
    }
  }));
  if (waiting.length) throw new Problem({ detail: `Stopped after ${count(all - waiting.length)} of ${count(all)}.` });
  if (failures.length && all === 1) throw failures[0];
  if (failures.length) throw new Problem({ detail: `${count(failures.length)} of ${count(all)} failed, the first with: ${failures[0].message}` });
}

function affected(queues, leftOut) {
  return [
    h('ul.affected',
      queues.slice(0, namesShown).map((queue) => h('li', h('span.name', queue.name), h('span.muted', plural(queue.stats.depth, 'message')))),
      queues.length > namesShown && h('li.muted', `and ${count(queues.length - namesShown)} more`)),
    leftOut > 0 && notice('warn', `This leaves out ${count(leftOut)} of those selected, where it does not apply or you lack the right.`),
  ];
}

function switching(verb, value, past) {
  return (queues) => {
    const choice = (name, label, checked) => h('label.choice', h('input', { type: 'checkbox', name, checked }), label);
    const choices = [
      choice('outgoing', 'Deliveries to consumers', !value || queues.some((q) => !q.outgoing)),
      choice('incoming', 'Writes by publishers', value && queues.some((q) => !q.incoming)),
    ];
    return {
      title: `${verb} ${named(queues)}?`, content: h('div.choices', choices),
      work(queue) {
        const ticked = choices.map((label) => label.firstChild).filter((box) => box.checked);
        if (ticked.length === 0) throw new Problem({ detail: 'tick deliveries, writes or both' });
        return call('PATCH', path`v1/queues/${queue.name}`, { body: Object.fromEntries(ticked.map((box) => [box.name, value])) });
      },
      outcome: () => `${past} ${named(queues)}.`,
    };
  };
}

function purging(queues) {
  let purged = 0;
  return {
    title: `Purge ${plural(held(queues), 'message')} from ${named(queues)}?`,
    content: h('p', 'They are removed for good, open ones too, and so are any that arrive before you confirm.'),
    async work(queue) {
      const answer = await call('POST', path`v1/queues/${queue.name}/purge`);
      purged += answer.purged;
    },
    outcome: () => `Purged ${plural(purged, 'message')}.`,
  };
}

// redriving plans a redrive of all that the queues hold, or of the messages with some ids.
export function redriving(queues, ids) {
  const to = h('input', { type: 'text', name: 'to', placeholder: 'The queue that each came from', autocomplete: 'off' });
  let redriven = 0, skipped = 0;
  return {
    title: `Redrive ${plural(ids?.length ?? held(queues), 'message')} from ${named(queues)}?`,
    content: [h('p', 'They are sent back as new arrivals.'), h('label.field', 'Send them to', to)],
    async work(queue) {
      const answer = await call('POST', path`v1/queues/${queue.name}/redrive`, { body: { ids, to: to.value.trim() } });
      redriven += answer.redriven;
      skipped += answer.skipped;
    },
    outcome: () => `Redrove ${plural(redriven, 'message')}.` +
      (skipped ? ` Left ${count(skipped)} in place: open at a consumer, or without an origin.` : ''),
  };
}

function deleting(queues) {
  const passing = queues.filter((queue) => queue.dead_queue && queue.dead_queue !== 'none');
  const history = queues.reduce((sum, queue) => sum + (queue.stats.history ?? 0), 0);
  const lost = held(queues) - held(passing) + history;
  return {
    title: `Delete ${named(queues)}?`,
    content: h('p', lost > 0 && `${plural(lost, 'message')} will be lost for good. `,
      held(passing) > 0 && `${plural(held(passing), 'message')} will move to the dead message queue. `, 'Consumers are unbound.'),
    // Without force, a queue that was shown as empty is kept if messages have arrived since.
    work: (queue) => call('DELETE', path`v1/queues/${queue.name}?force=${queue.stats.depth > 0 || queue.stats.history > 0}`),
    outcome: () => `Deleted ${named(queues)}.`,
  };
}

function promoting(queues) {
  return {
    title: `Promote ${named(queues)}?`,
    content: h('p', 'Consumers and publishers are served here from then on, and the other site is no longer followed. This cannot be undone.'),
    work: (queue) => call('POST', path`v1/queues/${queue.name}/promote`),
    outcome: () => `Promoted ${named(queues)}.`,
  };
}

const operations = [
  { verb: 'Promote', plan: promoting, dangerous: true, fits: (q) => owns(q) && q.stats.standby },
  { verb: 'Pause', plan: switching('Pause', false, 'Paused'), fits: (q) => owns(q) && (q.outgoing || q.incoming) },
  { verb: 'Resume', plan: switching('Resume', true, 'Resumed'), fits: (q) => owns(q) && !(q.outgoing && q.incoming) },
  { verb: 'Redrive', plan: redriving, fits: (q) => may(q, 'consume') && q.isDead && q.stats.depth > 0 },
  { verb: 'Purge', plan: purging, dangerous: true, fits: (q) => may(q, 'consume') },
  { verb: 'Delete', plan: deleting, dangerous: true, fits: (q) => may(q, 'delete') },
];

// operationButtons offers what the viewer may do to these queues. done gets the verb of an operation that succeeded.
export function operationButtons(queues, done) {
  return operations.map(({ verb, plan, fits, dangerous }) => {
    const fitting = queues.filter(fits);
    async function ask() {
      const { title, content, work, outcome } = plan(fitting), remaining = [...fitting];
      const act = (progress, signal) => forEach(remaining, progress, signal, work).then(outcome);
      if (await confirm({ title, verb, dangerous, act, content: [content, affected(fitting, queues.length - fitting.length)] })) done(verb);
    }
    return fitting.length > 0 && button(verb, ask, dangerous ? 'danger' : 'plain');
  });
}
