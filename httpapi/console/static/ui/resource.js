// The list and the editor of things that admins manage by name, such as users.
import { call, create, get, Problem, schemaOf } from '../core/api.js';
import { link } from '../core/place.js';
import { confirm, toast } from './dialog.js';
import { h } from './dom.js';
import { form } from './form.js';
import { byText, list } from './list.js';
import { live } from './live.js';
import { button, heading } from './parts.js';

// resourcePage takes a kind: {noun, title, operation, columns, empty, groups, options, defaults, intro(item), deletion, saved(name, changes)}.
export function resourcePage(kind, { path: [name], query, signal }) {
  const section = `${kind.noun}s`;
  return name || query.has('new') ? editor(kind, section, name, signal) : listing(kind, section, signal);
}

async function listing({ noun, title, columns, empty }, section, signal) {
  const adding = () => h('a.button.primary', { href: link([section], { new: true }) }, `New ${noun}`);
  const items = list({
    noun, key: (item) => item.name, text: (item) => item.name, empty: () => empty(adding()),
    columns: [
      { title: 'Name', kind: 'wide', compare: byText((item) => item.name), cell: (item) => h('a.name', { href: link([section, item.name]) }, item.name) },
      ...columns,
    ],
  });
  const { banner } = await live(signal, async () => items.show((await get(`v1/${section}`, signal))[section]));
  return [heading(title, adding()), banner, items.node];
}

async function editor({ noun, operation, groups, options, defaults, intro, deletion, saved }, section, name, signal) {
  const address = (item) => `v1/${section}/${encodeURIComponent(item)}`;
  const [schema, values] = await Promise.all([schemaOf(operation), name ? get(address(name), signal) : {}]);
  const leave = () => { location.hash = link([section]); };

  async function submit({ name: typed = '', ...body }) {
    const item = name ?? typed.trim();
    // A browser would take a name of only dots for a step in the path.
    if (/^\.{0,2}$/.test(item)) throw new Problem({ field: 'name', detail: `give the ${noun} a name` });
    await (name ? call('PATCH', address(item), { body }) : create(address(item), body));
    await saved?.(item, body);
    toast(`${name ? 'Saved' : 'Created'} ${item}.`);
    leave();
  }

  async function remove() {
    const act = () => call('DELETE', address(name)).then(() => `Deleted ${name}.`);
    if (await confirm({ title: `Delete the ${noun} ${name}?`, content: h('p', deletion), verb: 'Delete', dangerous: true, act })) leave();
  }

  const properties = { ...schema.properties, name: { ...schema.properties.name, type: 'string', readOnly: Boolean(name) } };
  const node = form({
    schema: { properties }, values: { ...defaults, ...values }, groups, options, submit, verb: name ? 'Save' : `Create ${noun}`, counted: Boolean(name),
    actions: h('a.button.quiet', { href: link([section]) }, 'Cancel'),
  });
  if (!name) node.elements.name.autofocus = true;
  return [heading(name ? h('span.name', name) : `New ${noun}`, name && button('Delete', remove, 'danger')), intro?.(values), node];
}
