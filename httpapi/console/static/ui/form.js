// Makes a form from an OpenAPI schema, so that each setting's name, help and choices are written only in Go.
import { plural } from '../core/format.js';
import { h, update } from './dom.js';
import { field } from './field.js';
import { problemNotice } from './parts.js';

// form lays out groups of {title, about, names, folded}. A group without names
// takes the properties that no other lists, so a new setting shows up by itself.
// submit gets the values that differ from those given; a Problem that it throws shows at its field.
// locked, if set, says why nothing may be changed.
export function form({ schema, values, groups, options = {}, verb, submit, counted, locked, actions }) {
  const listed = new Set(groups.flatMap((group) => group.names ?? []));
  const writable = Object.keys(schema.properties).filter((name) => !schema.properties[name].readOnly && !options[name]?.hidden);
  const fields = new Map();

  function section({ title, about, names, folded }) {
    const own = names?.filter((name) => writable.includes(name)) ?? writable.filter((name) => !listed.has(name));
    for (const name of own) fields.set(name, field(name, schema.properties[name], values[name], (path) => options[path]));
    if (own.length === 0) return undefined;
    const inputs = h('fieldset.fields', { disabled: Boolean(locked) }, own.map((name) => fields.get(name).node));
    if (!title) return h('div.group', inputs);
    return h('details.group', { open: !folded }, h('summary', h('h2', title), h('span.muted', about)), inputs);
  }

  const changed = () => [...fields].filter(([, f]) => f.changed());
  const outcome = h('div.outcome'), tally = h('span.muted'), go = h('button.primary', verb);
  let busy = false;

  function oninput() {
    for (const f of fields.values()) f.node.classList.toggle('changed', Boolean(counted) && f.changed());
    update(tally, counted && changed().length > 0 && plural(changed().length, 'unsaved change'));
  }

  function blame(problem) {
    const name = problem.field?.split('.')[0];
    if (!fields.has(name)) return update(outcome, problemNotice(problem));
    fields.get(name).blame(problem.message.replace(`${name}: `, ''));
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    update(outcome);
    for (const f of fields.values()) f.blame('');
    try {
      await submit(Object.fromEntries(changed().map(([name, f]) => [name, f.patch()])));
    } catch (problem) {
      blame(problem);
    }
    busy = false;
  }

  return h('form.card.flush.settings', { onsubmit, oninput, novalidate: true }, groups.map(section),
    h('div.submit', outcome, locked ? h('span.muted', locked) : [go, tally], actions));
}
