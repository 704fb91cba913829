// Draws a table of rows.
import { h } from './dom.js';

// A column is {title, cell(row)}, and may have a kind (CSS classes: number, wide, extra), a help text, and head to replace its title.
export function table(columns, rows, { key, selection, after }) {
  const classes = (column) => (column.kind ? `.${column.kind}` : '');
  return h('div.scroller', h('table',
    h('thead', h('tr',
      selection && h('th.pick', selection.allBox(rows.map(key))),
      columns.map((c) => h(`th${classes(c)}`, { scope: 'col', title: c.help, 'aria-sort': c.sorted }, c.head ?? c.title)))),
    h('tbody', rows.map((row) => [
      h(selection?.has(key(row)) ? 'tr.picked' : 'tr', { 'data-key': key(row) },
        selection && h('td.pick', selection.box(key(row))),
        columns.map((c) => h(`td${classes(c)}`, c.cell(row)))),
      detailRow(key(row), columns.length + (selection ? 1 : 0), after?.(row)),
    ]))));
}

const detailRow = (key, colspan, content) => content && h('tr.detail', { 'data-key': `${key} detail` }, h('td', { colspan }, content));

// Selection holds the keys of the rows that are ticked.
export class Selection extends Set {
  #changed;

  constructor(changed) {
    super();
    this.#changed = changed;
  }

  set(keys, picked) {
    for (const key of keys) this[picked ? 'add' : 'delete'](key);
    this.#changed();
  }

  // keepOnly forgets the rows that are no longer listed, so that nothing unseen is acted on.
  keepOnly(keys) {
    const listed = new Set(keys);
    for (const key of this) if (!listed.has(key)) this.delete(key);
  }

  box(key) {
    return this.#checkbox(`Select ${key}`, [key]);
  }

  allBox(keys) {
    return this.#checkbox('Select all on this page', keys);
  }

  #checkbox(label, keys) {
    const checked = keys.every((key) => this.has(key));
    return h('input', { type: 'checkbox', 'aria-label': label, checked, onchange: (event) => this.set(keys, event.target.checked) });
  }
}
