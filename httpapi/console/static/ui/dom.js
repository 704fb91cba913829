// Builds and updates elements. Strings only ever become text nodes and attribute values, never markup.

const handlers = ['onclick', 'onchange', 'oninput', 'onsubmit', 'onclose'];

// h makes an element from "tag.class.class", optional attributes, and children.
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);

// svg is h for the elements of a drawing.
export const svg = (name, ...rest) => build((tag) => document.createElementNS('http://www.w3.org/2000/svg', tag), name, rest);

function build(create, name, rest) {
  const [tag, ...classes] = name.split('.');
  const element = create(tag);
  if (classes.length) element.setAttribute('class', classes.join(' '));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (handlers.includes(key) || key === 'checked' || key === 'value') element[key] = value;
    else if (key.startsWith('aria-') && value !== undefined) element.setAttribute(key, value);
    else if (value !== undefined && value !== false) element.setAttribute(key, value === true ? '' : value);
  }
  for (const child of nodesOf(rest)) element.append(child);
  return element;
}

// Children may be nested in lists, and left out with a condition.
function nodesOf(children) {
  return children.flat(Infinity)
    .filter((child) => child !== undefined && child !== null && child !== false && child !== '')
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

// update gives parent new children, but keeps the elements that it can, and with
// them the focus and the selected text. Elements with a data-key are matched by it.
export function update(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, nodesOf(children));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

const keyOf = (node) => node?.dataset?.key;

function patchChildren(parent, wanted) {
  const keyed = new Map([...parent.children].filter(keyOf).map((child) => [keyOf(child), child]));
  let at = parent.firstChild;
  for (const next of wanted) {
    let old = keyOf(next) ? keyed.get(keyOf(next)) : at;
    keyed.delete(keyOf(next));
    if (old?.nodeName !== next.nodeName || keyOf(old) !== keyOf(next)) old = undefined;
    if (old) patch(old, next);
    if (old && old === at) at = at.nextSibling;
    else parent.insertBefore(old ?? next, at);
  }
  while (at) {
    const extra = at;
    at = at.nextSibling;
    extra.remove();
  }
}

function patch(old, next) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of handlers) if (old[name] !== next[name]) old[name] = next[name];
  if (old.type === 'checkbox') old.checked = next.checked;
  patchChildren(old, [...next.childNodes]);
}
