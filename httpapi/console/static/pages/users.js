// Users and their rights.
import { logIn, viewer } from '../core/viewer.js';
import { h } from '../ui/dom.js';
import { by, byText } from '../ui/list.js';
import { badge, chips, emptyState, none, notice } from '../ui/parts.js';
import { resourcePage } from '../ui/resource.js';

function right(title, name) {
  return { title, kind: 'wide.extra', cell: (user) => (user.admin ? none('all') : chips(user[name] ?? [])) };
}

const users = {
  noun: 'user', title: 'Users', operation: 'putUser',
  columns: [
    { title: 'Role', compare: by((user) => user.admin), cell: (user) => (user.admin ? badge('Admin', 'calm') : badge('User')) },
    { title: 'Tenant', kind: 'extra', compare: byText((user) => user.tenant ?? ''), cell: (user) => user.tenant ?? none() },
    right('May publish', 'publish'), right('May subscribe', 'subscribe'), right('May create queues', 'create_queues'),
  ],
  empty: (adding) => emptyState('No users yet', h('p', 'Until there is one, anyone on this machine is an admin, and nobody else gets in.'), adding),
  groups: [
    { names: ['name', 'password', 'admin', 'tenant'] },
    { title: 'Rights', about: 'Nothing is allowed unless it is listed', names: ['publish', 'subscribe', 'create_queues', 'metrics'] },
    { title: 'More', folded: true },
  ],
  options: { password: { secret: true } },
  intro: () => !viewer.name && notice('warn', 'The first user ends open mode: every client must log in from then on. Make this one an admin, or nobody can manage Sluice.'),
  deletion: 'Its connections end at once. Its queues stay, without an owner.',
  // The viewer's own login has just stopped working if this was the first user, or their new password.
  saved: (name, { password }) => password && (!viewer.name || viewer.name === name) && logIn({ name, password }),
};

export const usersPage = (place) => resourcePage(users, place);
