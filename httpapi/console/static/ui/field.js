// Makes the input for one property of an OpenAPI schema.
import { Problem } from '../core/api.js';
import { exactSize, sentence } from '../core/format.js';
import { h, update } from './dom.js';

const spellings = { ttl: 'TTL', dmq: 'DMQ', qos0: 'QoS 0', url: 'URL', id: 'ID', tls: 'TLS', ca: 'CA' };

export const labelOf = (name) => sentence(name.split('_').map((word) => spellings[word] ?? word).join(' '));

const lines = (text) => text.split(/\r?\n/).map((line) => line.trim()).filter(Boolean);

// Each kind of control writes a value as text, and reads it back. Text that is
// no number is sent as it is, so that the server's own words explain it.
const kinds = {
  text: { write: String, read: (text) => text },
  size: { write: exactSize, read: (text) => text.trim() || null },
  measure: { write: String, read: (text) => text.trim() || null },
  number: { write: String, read: (text) => (text.trim() === '' ? null : Number.isFinite(+text) ? +text : text) },
  list: { multiline: 'One on each line.', write: (list) => list.join('\n'), read: lines },
  pairs: {
    multiline: 'One "name: value" on each line.',
    write: (pairs) => Object.entries(pairs).map(([name, value]) => `${name}: ${value}`).join('\n'),
    read: (text, field) => Object.fromEntries(lines(text).map((line) => {
      const [, name, value] = line.match(/^([^:]+):(.*)$/) ?? [];
      if (!name) throw new Problem({ field, detail: `write "${line}" as name: value` });
      return [name.trim(), value.trim()];
    })),
  },
};

function kindOf(types) {
  if (types.includes('array')) return kinds.list;
  if (types.includes('object')) return kinds.pairs;
  if (types.includes('string') && types.includes('integer')) return kinds.size;
  if (types.includes('string')) return types.includes('number') ? kinds.measure : kinds.text;
  return kinds.number;
}

function control(name, schema, value, attributes, { secret, rows }) {
  const types = [schema.type].flat();
  if (types.includes('boolean')) {
    const input = h('input', { ...attributes, type: 'checkbox', checked: Boolean(value) });
    return { input, read: () => input.checked, state: () => input.checked };
  }
  const kind = kindOf(types);
  const write = (v) => (v === undefined || v === null ? '' : kind.write(v));
  const text = { ...attributes, value: write(value), spellcheck: 'false', autocapitalize: 'off', autocomplete: secret ? 'new-password' : 'off' };
  let input;
  if (schema.enum) {
    const choices = schema.default ? schema.enum : ['', ...schema.enum];
    input = h('select', attributes, choices.map((choice) => h('option', { value: choice, selected: choice === value }, choice)));
  } else if (kind.multiline || rows) {
    input = h('textarea', { ...text, rows: rows ?? 3 });
  } else {
    const example = schema.examples && `e.g. ${schema.examples[0]}`;
    input = h('input', { ...text, type: secret ? 'password' : 'text', placeholder: write(schema.default) || example });
  }
  return { input, hint: kind.multiline, read: () => kind.read(input.value, name), state: () => input.value };
}

const isBlank = (value) => !value && value !== 0 || typeof value === 'object' && Object.keys(value).length === 0;

// field returns {node, read(), changed(), patch(), blame(text)} for the property at a dotted path.
// patch is read, but of an object it gives only the parts that changed.
// The options are secret, to hide what is typed, rows, for long text, and help, in place of the schema's.
export function field(path, schema, value, optionsOf) {
  const label = labelOf(path.split('.').pop()), id = `field-${path}`, options = optionsOf(path) ?? {};
  const error = h('p.error', { id: `${id}-error`, role: 'alert' });
  const help = (hint) => h('p.help', { id: `${id}-help` }, [options.help ?? schema.description, hint].filter(Boolean).join(' '));
  const blameOn = (input) => (text) => {
    update(error, sentence(text));
    input.setAttribute('aria-invalid', Boolean(text));
    if (!text) return;
    error.closest('details')?.setAttribute('open', '');
    input.focus();
    error.scrollIntoView({ block: 'center' });
  };

  if (schema.properties) {
    const parts = inOrder(schema).map(([name, part]) => [name, field(`${path}.${name}`, part, value?.[name], optionsOf)]);
    const node = h('fieldset.nested', { name: path, tabindex: -1 },
      h('legend', label), help(), error, h('div.fields', parts.map(([, part]) => part.node)));
    const read = () => {
      const filled = parts.map(([name, part]) => [name, part.read()]).filter(([, v]) => !isBlank(v));
      return filled.length ? Object.fromEntries(filled) : null;
    };
    const edited = () => parts.filter(([, part]) => part.changed());
    const patch = () => Object.fromEntries(edited().map(([name, part]) => [name, part.read()]));
    const blame = (text) => {
      // The server names the part at fault first.
      const [name] = text.split(': ');
      const [, culprit] = parts.find(([own]) => own === name) ?? [];
      for (const [, part] of parts) part.blame(part === culprit ? text.slice(name.length + 2) : '');
      blameOn(node)(culprit ? '' : text);
    };
    return { node, read, patch, blame, changed: () => edited().length > 0 };
  }

  const attributes = { id, name: path, 'aria-describedby': `${id}-help ${id}-error` };
  const { input, hint, read, state } = control(path, schema, value, attributes, options);
  const before = state(), caption = h('label', { for: id }, label);
  const node = input.type === 'checkbox' ? h('div.field.switch', input, caption, help(), error) : h('div.field', caption, input, error, help(hint));
  return { node, read, patch: read, changed: () => state() !== before, blame: blameOn(input) };
}

// The document lists properties by name, which would put "clear" before "raise".
const leading = ['quota', 'depth', 'bytes', 'age', 'raise', 'url', 'secret'];

function inOrder(schema) {
  const place = ([name]) => (leading.includes(name) ? leading.indexOf(name) : leading.length);
  return Object.entries(schema.properties).filter(([, part]) => !part.readOnly).sort((a, b) => place(a) - place(b));
}
