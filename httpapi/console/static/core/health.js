// Says how a queue is doing, and why.
import { count, duration, plural, rate, sentence } from './format.js';

// stalledAfter is how old, in seconds, a backlog that does not move must be to count as stuck.
const stalledAfter = 30;
// growth is how many times the rate out the rate in must exceed to be more than noise.
const growth = 1.05;

// What is sent within a second or so is no backlog.
const hasBacklog = (q) => q.stats.pending > Math.max(q.in, q.out);

export function deadQueueOf(queue) {
  return queue.dead_queue === 'none' ? undefined : queue.dead_queue || `${queue.name}_dmq`;
}

// States from worst to best. The first that applies is the queue's.
const states = [
  {
    label: 'Refusing', tone: 'bad', applies: (q) => q.refusing > 0 && q.incoming && !q.stats.standby,
    why: (q) => `It refuses ${rate(q.refusing)} for lack of room. Drain it, or raise its limits.`,
  },
  {
    label: 'Full', tone: 'bad', applies: (q) => q.fullness >= 1 && q.overflow !== 'ring',
    why: () => 'It has reached its limit, and takes nothing more. Drain it, or raise the limit.',
  },
  { label: 'Alert', tone: 'bad', applies: (q) => q.openAlerts.length > 0, why: (q) => q.openAlerts.map((a) => `${sentence(a.detail)}.`).join(' ') },
  {
    label: 'Standby', tone: 'calm', applies: (q) => q.stats.standby,
    why: () => 'It copies a queue at another site, and serves no publisher or consumer until it is promoted.',
  },
  { label: 'Paused', tone: 'warn', applies: (q) => !q.outgoing, why: () => 'Deliveries are paused, so messages wait until they are resumed.' },
  {
    label: 'Stalled', tone: 'warn',
    applies: (q) => !q.stats.standby && q.stats.consumers > 0 && q.out === 0 && q.stats.dispatched + q.stats.pending > 0 && q.stats.oldest_age > stalledAfter,
    why: (q) => (q.stats.dispatched > 0
      ? `Consumers hold ${plural(q.stats.dispatched, 'message')} and ack none. An ack timeout would take them back.`
      : 'Consumers are bound and get nothing: they do not ask, or the messages wait behind a failed one of their key.'),
  },
  {
    label: 'Dead messages', tone: 'warn', applies: (q) => q.isDead && q.stats.depth > 0 && q.stats.consumers === 0,
    why: (q) => `${plural(q.stats.depth, 'message')} expired, failed or got rejected elsewhere. Browse for the reasons, then redrive or purge.`,
  },
  {
    label: 'No consumer', tone: 'warn', applies: (q) => !q.stats.standby && q.stats.pending > 0 && q.stats.consumers === 0 && !(q.out > 0),
    why: (q) => `Nobody consumes from it, with ${count(q.stats.pending)} waiting.`,
  },
  {
    label: 'Growing', tone: 'warn', applies: (q) => !q.stats.standby && q.in > q.out * growth && hasBacklog(q),
    why: (q) => `Messages arrive at ${rate(q.in)} and leave at ${rate(q.out)}. ` +
      (q.access === 'exclusive' ? 'An exclusive queue feeds one consumer at a time; partitions would share the work.' : 'It needs more or faster consumers.'),
  },
  {
    label: 'Retrying', tone: 'warn', applies: (q) => q.retrying > 0,
    why: (q) => `Messages are sent again at ${rate(q.retrying)}. Browse for their last errors.`,
  },
  {
    label: 'Behind', tone: 'warn', applies: (q) => q.out > 0 && q.in >= q.out && q.in <= q.out * growth && hasBacklog(q),
    why: (q) => `Consumers match what arrives, but do not catch up on the ${count(q.stats.pending)} waiting.`,
  },
  { label: 'Writes paused', tone: 'warn', applies: (q) => !q.incoming, why: () => 'Nothing new enters until writes are resumed.' },
  {
    label: 'Draining', tone: 'good', applies: (q) => q.drain < Infinity && hasBacklog(q),
    why: (q) => `At this pace it is empty in ${duration(q.drain)}.`,
  },
  { label: 'Flowing', tone: 'good', applies: (q) => q.in > 0 || q.out > 0, why: () => 'Consumers keep up with what arrives.' },
  { label: 'Measuring', tone: 'quiet', applies: (q) => q.out === undefined, why: () => 'Its rates are known after the next update.' },
  { label: 'Holding', tone: 'quiet', applies: (q) => q.stats.depth > 0, why: () => 'It holds messages that are open, delayed or about to be sent.' },
  { label: 'Idle', tone: 'quiet', applies: () => true, why: () => 'It is empty, and nothing arrives.' },
];

// assess adds rates, fullness, seconds to drain and state to a queue, under names that no setting has.
export function assess(queue, trend, alerts, isDead) {
  const { depth, bytes } = queue.stats;
  queue.trend = trend;
  queue.openAlerts = alerts;
  queue.isDead = isDead || queue.name.endsWith('_dmq');
  queue.in = trend.rate('in');
  queue.out = trend.rate('out');
  queue.refusing = trend.rate('refused');
  queue.retrying = trend.rate('redelivered');
  queue.fullness = Math.max(bytes / queue.quota, queue.max_messages ? depth / queue.max_messages : 0);
  queue.drain = depth === 0 ? 0 : queue.out > queue.in ? depth / (queue.out - queue.in) : Infinity;
  queue.state = states.find((state) => state.applies(queue));
  return queue;
}

export const isTroubled = ({ tone }) => tone === 'bad' || tone === 'warn';

// findings lists every trouble that a queue has, or else its one good state.
export function findings(queue) {
  const troubles = states.filter((state) => isTroubled(state) && state.applies(queue));
  return troubles.length ? troubles : [queue.state];
}

export function timeToDrain(queue) {
  if (queue.stats.depth === 0 || queue.state.label === 'Flowing') return '–';
  if (queue.out === undefined) return '…';
  return queue.drain === Infinity ? 'never' : duration(queue.drain);
}

const gravity = { bad: 3, warn: 2, good: 1, calm: 1, quiet: 0 };

export const worstFirst = (a, b) => gravity[b.state.tone] - gravity[a.state.tone] || b.stats.depth - a.stats.depth;
