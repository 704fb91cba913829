// Keeps all that chooses a view in the address, after the #, so that a link shows others the same.

export function currentPlace() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { path: path.split('/').filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // a % that somebody typed
  }
}

// link leaves out the parameters that are empty.
export function link(path, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#/${path.map(encodeURIComponent).join('/')}${query && '?'}${query}`;
}

// remember changes parameters of the address without loading the page again.
export function remember(parameters) {
  const { path, query } = currentPlace();
  history.replaceState(null, '', link(path, { ...Object.fromEntries(query), ...parameters }));
}

export const queueLink = (name, ...tab) => link(['queues', name, ...tab]);

export const messageLink = (queue, id) => link(['queues', queue, 'messages'], { selector: `"sluice-id" = '${id}'`, open: id });
