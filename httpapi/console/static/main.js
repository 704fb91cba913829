// Starts the console, and shows the page that the address names.
import { onLoginNeeded } from './core/api.js';
import { currentPlace, link, pickedTenant } from './core/place.js';
import { logOut, operates, resume, viewer } from './core/viewer.js';
import { bridgesPage } from './pages/bridges.js';
import { clientsPage } from './pages/clients.js';
import { loginPage } from './pages/login.js';
import { newQueuePage } from './pages/new-queue.js';
import { nodesPage } from './pages/nodes.js';
import { overviewPage } from './pages/overview.js';
import { publishPage } from './pages/publish.js';
import { queuePage } from './pages/queue.js';
import { tenantsPage } from './pages/tenants.js';
import { usersPage } from './pages/users.js';
import { webhooksPage } from './pages/webhooks.js';
import { drawBar } from './ui/bar.js';
import { h } from './ui/dom.js';
import { button, emptyState, problemNotice } from './ui/parts.js';

// A page takes {path, query, signal} and returns its content, or a promise of
// it. The signal aborts when the viewer leaves.
const pages = new Map([
  ['', { title: 'Queues', listed: true, open: overviewPage }],
  ['queues', { under: '', open: (place) => (place.path.length ? queuePage(place) : overviewPage(place)) }],
  ['new-queue', { title: 'New queue', under: '', open: newQueuePage }],
  ['publish', { title: 'Publish', listed: true, open: publishPage }],
  ['clients', { title: 'Clients', listed: true, open: clientsPage }],
  ['webhooks', { title: 'Webhooks', listed: true, forAdmins: true, open: webhooksPage }],
  ['bridges', { title: 'Bridges', listed: true, forOperators: true, open: bridgesPage }],
  ['users', { title: 'Users', listed: true, forAdmins: true, open: usersPage }],
  ['tenants', { title: 'Tenants', listed: true, forOperators: true, open: tenantsPage }],
  ['nodes', { title: 'Nodes', listed: true, forOperators: true, open: nodesPage }],
]);

const main = document.getElementById('page');
let visit;

function open(page, place) {
  if (!viewer) return loginPage(show);
  if (!page) return emptyState('There is no such page', h('a', { href: link([]) }, 'Go to the queues'));
  if (page.forAdmins && !viewer.admin) {
    return emptyState(`${page.title} are for admins`, h('p', `You are logged in as ${viewer.name}, who is not one.`));
  }
  if (page.forOperators && !operates()) return emptyState(`${page.title} are for admins without a tenant`);
  return page.open(place);
}

async function show() {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  const { path: [section = '', ...path], query } = currentPlace();
  if ((query.get('tenant') ?? '') !== pickedTenant) return location.reload(); // so that no figure of the last one stays
  const page = pages.get(section);
  const listed = [...pages].filter(([, p]) => p.listed && (viewer?.admin || !p.forAdmins) && (operates() || !p.forOperators));
  drawBar(listed, page?.under ?? section);
  document.title = [path[0], page?.title, 'Sluice'].filter(Boolean).join(' · ');
  document.querySelector('dialog')?.close();
  const focused = document.activeElement;
  let content;
  try {
    content = await open(page, { path, query, signal });
  } catch (problem) {
    content = failure(problem, show);
  }
  if (signal.aborted) return;
  main.replaceChildren(...[content].flat().filter(Boolean));
  window.scrollTo(0, 0);
  // One who has gone on along the bar meanwhile keeps their place.
  if (document.activeElement !== focused && document.activeElement.closest('#bar')) return;
  const first = main.querySelector('[autofocus]') ?? main.querySelector('.tabs [aria-current]') ?? main;
  first.focus({ preventScroll: true });
}

function failure(problem, retry) {
  return emptyState('This page cannot be shown', problemNotice(problem),
    h('div.actions', button('Try again', retry), h('a.button', { href: link([]) }, 'Go to the queues')));
}

try {
  await resume();
  onLoginNeeded(logOut);
  window.addEventListener('hashchange', show);
  show();
} catch (problem) {
  main.replaceChildren(failure(problem, () => location.reload()));
}
