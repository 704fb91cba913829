// A table that is filtered, sorted and paged, with its state in the address.
// Only one page is ever in the document, however many rows there are.
import { count, plural } from '../core/format.js';
import { currentPlace, remember } from '../core/place.js';
import { h, update } from './dom.js';
import { button, emptyState } from './parts.js';
import { Selection, table } from './table.js';

const pageSize = 50;

// by compares rows by a figure, the largest first; byText by a text, in the alphabet's order.
export const by = (figure) => (a, b) => (figure(b) ?? 0) - (figure(a) ?? 0) || 0;
export const byText = (text) => (a, b) => (text(a) < text(b) ? -1 : text(a) > text(b) ? 1 : 0);

// list takes the columns of a table, those with a compare(a, b) being sortable,
// and those with a when(row) shown only if some row meets it.
// text(row) is what the filter searches, and actions(rows, done), if given, makes rows selectable;
// done clears the selection and calls changed.
export function list({ noun, columns, key, text, empty, actions, changed, sortedBy = columns[0].title }) {
  const { query } = currentPlace();
  let sort = query.get('sort') ?? sortedBy, reversed = query.has('reversed');
  let page = Math.max(1, parseInt(query.get('page'), 10) || 1);
  let rows = [], shown = [];

  const selection = actions && new Selection(draw);
  const filter = h('input', {
    type: 'search', placeholder: `Filter ${noun}s`, 'aria-label': `Filter ${noun}s`, value: query.get('filter') ?? '', oninput: () => turnTo(1),
  });
  const summary = h('div.actions'), body = h('div'), toolbar = h('div.toolbar', filter, summary);

  function turnTo(number) {
    page = number;
    remember({ filter: filter.value, sort: sort !== sortedBy && sort, reversed, page: page > 1 && page });
    arrange();
  }

  function sortBy(title) {
    reversed = sort === title && !reversed;
    sort = title;
    turnTo(1);
  }

  function arrange(keepOrder) {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = words.length ? rows.filter((row) => words.every((word) => text(row).toLowerCase().includes(word))) : [...rows];
    if (keepOrder) {
      const places = new Map(shown.map((row, i) => [key(row), i]));
      matches.sort(by((row) => -(places.get(key(row)) ?? places.size)));
    } else {
      const { compare } = columns.find((c) => c.title === sort && c.compare) ?? columns.find((c) => c.title === sortedBy);
      matches.sort(reversed ? (a, b) => compare(b, a) : compare);
    }
    shown = matches;
    if (selection?.size) selection.keepOnly(shown.map(key));
    draw();
  }

  function sortable(column) {
    if (!column.compare) return column;
    const ascending = Boolean(column.kind?.includes('number')) === reversed;
    const sorted = column.title === sort ? (ascending ? 'ascending' : 'descending') : undefined;
    return { ...column, sorted, head: button(column.title, () => sortBy(column.title), 'sort') };
  }

  function pager(pages) {
    const step = (label, number) => h('button', { type: 'button', disabled: number < 1 || number > pages, onclick: () => turnTo(number) }, label);
    return h('div.pager', h('span.muted', `Page ${count(page)} of ${count(pages)}`), step('Previous', page - 1), step('Next', page + 1));
  }

  function done() {
    selection.set([...selection], false);
    filter.focus({ preventScroll: true }); // the button that had the focus is gone
    changed();
  }

  function selected() {
    return [
      h('b', `${count(selection.size)} selected`),
      selection.size < shown.length && button(`Select all ${count(shown.length)}`, () => selection.set(shown.map(key), true), 'quiet'),
      actions(shown.filter((row) => selection.has(key(row))), done),
    ];
  }

  function draw() {
    const pages = Math.max(1, Math.ceil(shown.length / pageSize));
    page = Math.min(page, pages);
    toolbar.hidden = rows.length === 0;
    const tally = (shown.length < rows.length ? `${count(shown.length)} of ` : '') + plural(rows.length, noun);
    update(summary, selection?.size ? selected() : h('span.muted', tally));
    if (rows.length === 0) return update(body, empty());
    if (shown.length === 0) return update(body, emptyState(`No ${noun} matches the filter`));
    const visible = shown.slice((page - 1) * pageSize, page * pageSize);
    update(body, table(columns.filter((c) => !c.when || rows.some(c.when)).map(sortable), visible, { key, selection }), pages > 1 && pager(pages));
  }

  return {
    node: h('section.card.flush', toolbar, body),
    show(latest) {
      rows = latest;
      // Rows stay in place while the viewer aims at one.
      arrange(Boolean(body.querySelector('tbody:hover, tbody :focus-visible')));
    },
  };
}
