// The small parts that pages are made of.
import { Problem } from '../core/api.js';
import { percent, sentence } from '../core/format.js';
import { queueLink } from '../core/place.js';
import { h, svg } from './dom.js';

export const button = (label, onclick, kind = 'plain') => h(`button.${kind}`, { type: 'button', onclick, 'data-key': label }, label);

export const badge = (label, tone = 'quiet', title = undefined) => h(`span.badge.${tone}`, { title }, label);

export const notice = (tone, ...content) => h(`div.notice.${tone}`, content);

export function problemNotice(problem, after = '') {
  if (!(problem instanceof Problem)) reportError(problem); // a fault in the console itself
  return h('div.notice.bad', { role: 'alert' }, sentence(problem.message), after);
}

export const heading = (title, ...actions) => h('div.heading', h('h1', title), h('div.actions', actions));

export const card = (title, ...content) => h('section.card', title && h('h2', title), content);

export const emptyState = (title, ...content) => h('div.empty', h('h2', title), content);

export const command = (text) => h('pre.command', { tabindex: 0 }, text);

export const none = (text = '–') => h('span.muted', text);

export function chips(texts) {
  const shown = 5;
  if (texts.length === 0) return none();
  return h('span.chips', texts.slice(0, shown).map((text) => h('code', text)), texts.length > shown && none(`and ${texts.length - shown} more`));
}

export const queueAnchor = (name) => h('a.name', { href: queueLink(name) }, name);

export const tile = (label, value, ...detail) => h('div.tile', h('div.label', label), h('div.value', value), h('div.detail', detail));

// facts lists [name, value] pairs, without those whose value is missing.
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value !== undefined && value !== false && value !== '');
  return h('dl.facts', known.map(([name, value]) => h('div', h('dt', name), h('dd', value))));
}

export function bar(share, tone) {
  const width = share > 0 ? Math.min(100, Math.max(3, share * 100)) : 0;
  return svg(`svg.bar.${tone}`, { 'aria-hidden': true }, svg('rect', { width: `${width}%`, height: '100%' }));
}

// gauge shows how much of a limit is used.
export function gauge(share) {
  return h('span.gauge', bar(share, share >= 0.8 ? 'bad' : share >= 0.6 ? 'warn' : 'calm'), h('span', percent(share)));
}
