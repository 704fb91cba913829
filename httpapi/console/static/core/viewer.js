// Knows who is looking. The server checks every right; these answers only hide what it would refuse.
import { call, credentials, get, path } from './api.js';

// viewer is a user, an admin without a name in open mode, or null before the login.
export let viewer = null;

export async function logIn(login) {
  viewer = await call('GET', path`v1/users/${login.name}`, { trying: login });
  credentials.set(login);
}

// logOut loads the page anew, so that nothing the viewer saw stays in memory.
export function logOut() {
  credentials.clear();
  location.reload();
}

// resume finds the viewer of a page that was just loaded.
export async function resume() {
  const login = credentials.get();
  try {
    if (login) return await logIn(login);
    await get('v1/tenants');
    viewer = { name: '', admin: true };
  } catch (problem) {
    // In open mode any login passes, and its user is then not found.
    if (problem.status !== 401 && !(login && problem.status === 404)) throw problem;
    credentials.clear();
    if (login) await resume();
  }
}

// operates reports whether the viewer is an admin without a tenant, who reaches them all.
export const operates = () => Boolean(viewer?.admin && !viewer.tenant);

const permissions = ['no-access', 'read-only', 'consume', 'modify-topic', 'delete'];

export const owns = (queue) => viewer.admin || queue.owner === viewer.name;

export const may = (queue, needed) => owns(queue) || permissions.indexOf(queue.permission) >= permissions.indexOf(needed);

export const mayCreateQueues = () => viewer.admin || viewer.create_queues?.length > 0;
