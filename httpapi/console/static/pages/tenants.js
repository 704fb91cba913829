// Tenants and their limits.
import { bytes, count } from '../core/format.js';
import { link } from '../core/place.js';
import { h } from '../ui/dom.js';
import { by } from '../ui/list.js';
import { emptyState } from '../ui/parts.js';
import { resourcePage } from '../ui/resource.js';

function usage(title, name, write = count) {
  const cell = ({ stats, [`max_${name}`]: limit }) => write(stats[name]) + (limit ? ` of ${write(limit)}` : '');
  return { title, kind: 'number.extra', compare: by((tenant) => tenant.stats[name]), cell };
}

const tenants = {
  noun: 'tenant', title: 'Tenants', operation: 'putTenant',
  columns: [
    usage('Users', 'users'), usage('Connections', 'connections'), usage('Queues', 'queues'), usage('Stored', 'bytes', bytes),
    { title: 'Go to', cell: ({ name }) => h('a', { href: link([], { tenant: name }) }, 'Its queues') },
  ],
  empty: (adding) => emptyState('No tenants yet', h('p', 'A tenant has users, topics and queues of its own, and sees nothing of any other.'), adding),
  groups: [{ names: ['name'] }, { title: 'Limits', about: '0 is no limit', names: ['max_connections', 'max_sessions', 'max_users', 'max_queues', 'max_webhooks', 'max_bytes'] }],
  deletion: 'It must be empty. To delete it with all that it has, run sluice tenant delete with --force.',
};

export const tenantsPage = (place) => resourcePage(tenants, place);
