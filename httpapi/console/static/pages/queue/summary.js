// How a queue is doing, why, and where its messages went.
import { call, path } from '../../core/api.js';
import { bytes, count, duration, moment, percent, sentence, since } from '../../core/format.js';
import { deadQueueOf, findings, timeToDrain } from '../../core/health.js';
import { queueLink } from '../../core/place.js';
import { owns } from '../../core/viewer.js';
import { charts } from '../../ui/chart.js';
import { confirm } from '../../ui/dialog.js';
import { h, update } from '../../ui/dom.js';
import { badge, bar, button, card, facts, none, notice, tile } from '../../ui/parts.js';
import { historyCard } from './history.js';

// breakdown lists [label, number, help] with bars that show each one's part of whole.
function breakdown(whole, rows) {
  return h('div.breakdown', rows.map(([label, n, help]) =>
    h('div', h('span', label, h('span.muted', help)), bar(n / Math.max(1, whole), 'calm'), h(n ? 'b' : 'span.muted', count(n)))));
}

function held({ stats }) {
  return card('Held now', breakdown(stats.depth, [
    ['Pending', stats.pending, 'ready to be sent'],
    ['Open', stats.dispatched, 'sent and not settled'],
    ['Delayed', stats.delayed, 'until a delay or retry is due'],
    ['Dying', stats.dying, 'on the way to the dead queue'],
  ]));
}

function totals(queue, refresh) {
  const { stats } = queue, deadQueue = deadQueueOf(queue);
  async function reset() {
    const act = () => call('POST', path`v1/queues/${queue.name}/reset-stats`).then(() => 'The totals are zero.');
    if (await confirm({ title: `Reset the totals of ${queue.name}?`, content: h('p', 'No message is touched.'), verb: 'Reset', act })) refresh();
  }
  return card(['Where messages went', owns(queue) && button('Reset', reset, 'quiet')], breakdown(stats.enqueued + stats.replayed, [
    ['Stored', stats.enqueued],
    ...(stats.replayed > 0 ? [['Replayed', stats.replayed]] : []),
    ['Acked', stats.dequeued, 'or redriven'],
    ['Dead', stats.dead, stats.dead > 0 && deadQueue && ['moved to ', h('a', { href: queueLink(deadQueue, 'messages') }, deadQueue)]],
    ['Discarded', stats.discarded, 'purged, replaced or dropped'],
    ['Expired', stats.expired, 'also dead or discarded'],
    ['Redelivered', stats.redelivered],
    ['Refused', stats.refused, 'never stored'],
    ['Duplicates', stats.duplicates, 'stored once'],
  ]));
}

function push({ push: settings, stats: { push: status } }) {
  if (!settings || !status) return undefined;
  const ago = (time) => time && `${since(time)} ago`;
  const failing = status.last_error && (status.last_status < 200 || status.last_status > 299);
  const running = failing ? badge('Failing', 'warn') : badge('Active', 'good');
  const state = status.state === 'active' ? running : badge(sentence(status.state.replace('-', ' ')), 'bad');
  return card(['Push', state], facts([
    ['URL', h('code', settings.url)],
    ['Last status', status.last_status || (status.last_error ? 'no answer' : 'nothing sent yet')],
    ['Last success', ago(status.last_success_at)],
    ['Last error', status.last_error && [h('code', status.last_error), ' ', none(ago(status.last_error_at))]],
    ['Failures', count(status.failures ?? 0)],
    ['Next try', status.retry_at && moment(status.retry_at)],
  ]));
}

function tiles(queue) {
  const { stats } = queue;
  return h('div.tiles',
    tile('Depth', count(stats.depth), queue.max_messages ? `of ${count(queue.max_messages)} at most` : 'messages held'),
    tile('Oldest message', stats.depth ? duration(stats.oldest_age) : '–', stats.depth ? 'since it arrived' : 'nothing waits'),
    tile('Drains in', timeToDrain(queue), 'at the present rates'),
    tile('Quota', percent(queue.fullness), `${bytes(stats.bytes)} of ${bytes(queue.quota)}`),
    tile('Consumers', count(stats.consumers), `${count(stats.dispatched)} open`));
}

export function summaryTab({ refresh }) {
  const node = h('div.stack');
  const show = (queue) => update(node,
    notice(queue.state.tone, findings(queue).map((state) => h('p', h('b', `${state.label}. `), state.why(queue)))),
    tiles(queue), push(queue), charts(queue.trend), h('div.pair', held(queue), totals(queue, refresh)), historyCard(queue, refresh));
  return { node, show };
}
