// Who consumes from a queue.
import { count, ranges, shellWord } from '../../core/format.js';
import { pickedTenant } from '../../core/place.js';
import { h } from '../../ui/dom.js';
import { by, byText, list } from '../../ui/list.js';
import { badge, command, emptyState, none } from '../../ui/parts.js';

function noConsumers({ name }) {
  return emptyState('Nobody consumes from this queue',
    h('p', 'Its messages wait until somebody does. Over MQTT, subscribe at QoS 1:'),
    command(`mosquitto_sub -q 1 -t ${shellWord(`$share/${name}/#`)}`),
    h('p', 'Or from a terminal, over HTTP:'), command(`sluice consume ${pickedTenant && `${pickedTenant}/`}${name}`));
}

export function consumersTab({ queue }) {
  const figure = (title, name, help) => ({ title, help, kind: 'number', compare: by((c) => c[name]), cell: (c) => count(c[name]) });
  const consumers = list({
    noun: 'consumer', key: (c) => `${c.place} ${c.name}`, text: (c) => c.name, empty: () => noConsumers(queue),
    columns: [
      { title: 'Consumer', kind: 'wide', compare: byText((c) => c.name), cell: (c) => h('span.name', c.name) },
      { title: 'State', compare: by((c) => !c.standby), cell: (c) => (c.standby ? badge('Standby') : badge('Active', 'good')) },
      queue.partitions > 0 && { title: 'Partitions', kind: 'wide', cell: (c) => (c.partitions ? ranges(c.partitions) : none()) },
      figure('Open', 'dispatched', 'Sent and not settled.'), figure('Acked', 'dequeued'),
      { ...figure('Redelivered', 'redelivered'), kind: 'number.extra' },
    ].filter(Boolean),
  });
  return { node: consumers.node, show: ({ stats }) => consumers.show((stats.per_consumer ?? []).map((c, place) => ({ ...c, place }))) };
}
