// The acked messages that a queue keeps, and their replay.
import { call, path } from '../../core/api.js';
import { bytes, count, duration, plural } from '../../core/format.js';
import { may } from '../../core/viewer.js';
import { confirm } from '../../ui/dialog.js';
import { h } from '../../ui/dom.js';
import { button, card, facts } from '../../ui/parts.js';

function progress({ state, messages, remaining, missed }) {
  const words = {
    reading: `reading the history, ${count(messages)} found`,
    waiting: 'waiting for the open messages to be settled',
    running: `${count(remaining)} of ${count(messages)} to go`,
    done: `done, ${plural(messages, 'message')}`,
  };
  return words[state] + (missed ? `; ${count(missed)} never sent` : '');
}

export function historyCard(queue, refresh) {
  const { stats } = queue;
  if (parseFloat(queue.retention) === 0) return undefined;
  async function replay() {
    const from = h('input', { type: 'text', name: 'from', placeholder: 'The start', autocomplete: 'off' });
    const content = [
      h('p', 'Acked messages are delivered again, in order per key. Newer ones wait behind them.'),
      h('label.field', 'From a time (2030-01-31T12:00:00Z) or a message id', from),
    ];
    async function act() {
      const answer = await call('POST', path`v1/queues/${queue.name}/replay`, { body: { from: from.value.trim() || 'start' } });
      return `Replaying ${plural(answer.messages, 'message')}.`;
    }
    if (await confirm({ title: `Replay ${queue.name}?`, content, verb: 'Replay', act })) refresh();
  }
  return card(['History', may(queue, 'consume') && button('Replay', replay, 'quiet')], facts([
    ['Kept', `${plural(stats.history, 'acked message')}, ${bytes(stats.history_bytes)}`],
    ['Reaches back', stats.history > 0 && duration(stats.history_age)],
    ['Last replay', stats.replay && progress(stats.replay)],
  ]));
}
