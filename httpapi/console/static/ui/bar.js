// The bar above every page: sections, theme and viewer.
import { get } from '../core/api.js';
import { link, pickedTenant } from '../core/place.js';
import { logOut, operates, viewer } from '../core/viewer.js';
import { h, update } from './dom.js';
import { badge, button } from './parts.js';

const themeKey = 'sluice.theme';

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(themeKey) ?? 'auto';
}
applyTheme();

function themeChoice() {
  const choose = (event) => {
    localStorage.setItem(themeKey, event.target.value);
    applyTheme();
  };
  const chosen = document.documentElement.dataset.theme;
  return h('select', { 'aria-label': 'Theme', onchange: choose },
    Object.entries({ auto: 'Auto theme', light: 'Light', dark: 'Dark' })
      .map(([value, label]) => h('option', { value, selected: value === chosen }, label)));
}

let tenantNames = [], redraw;

// tenantChoice gives nothing while there is no tenant to choose.
function tenantChoice(section) {
  const names = [...new Set(['', ...tenantNames, pickedTenant])];
  const choose = (event) => { location.hash = link([section], { tenant: event.target.value }); };
  return names.length > 1 && h('select', { 'data-key': 'tenant', name: 'picked-tenant', 'aria-label': 'Tenant', onchange: choose },
    names.map((value) => h('option', { value, selected: value === pickedTenant }, value || 'No tenant')));
}

// drawBar takes the [section, page] pairs to offer, and the section that is shown.
export function drawBar(sections, current) {
  redraw = () => draw(sections, current);
  redraw();
  if (!operates()) return;
  get('v1/tenants').then(({ tenants }) => {
    tenantNames = tenants.map((tenant) => tenant.name);
    redraw();
  }, () => {}); // the page below tells of a failure
}

function draw(sections, current) {
  update(document.getElementById('bar'),
    button('Skip to the content', () => document.getElementById('page').focus(), 'skip'),
    h('a.brand', { href: link([]) }, h('img', { src: 'console/icon.svg', alt: '' }), 'Sluice'),
    viewer && h('nav', { 'aria-label': 'Sections' }, sections.map(([section, { title }]) =>
      h('a', { href: link([section]), 'aria-current': section === current ? 'page' : undefined }, title))),
    h('div.viewer',
      viewer?.name === '' && badge('Open mode', 'quiet', 'No user exists, so anyone on this machine is an admin.'),
      operates() && tenantChoice(current),
      viewer?.tenant && badge(viewer.tenant, 'calm', 'Your tenant.'),
      viewer?.name && h('span.name', viewer.name),
      themeChoice(),
      viewer?.name && button('Log out', logOut)));
}
