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

// pickedTenant is the one that an admin without a tenant has picked, or empty. Another needs the page loaded anew.
export const pickedTenant = currentPlace().query.get('tenant') ?? '';

// link leaves out the parameters that are empty, and stays in the picked tenant unless they name one.
export function link(path, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries({ tenant: pickedTenant, ...parameters }).filter(([, value]) => value)));
  return `#/${path.map(encodeURIComponent).join('/')}${query && '?'}${query}`;
}

// remember changes parameters of the address without loading the page again.
export function remember(parameters) {
  const { path, query } = currentPlace();
  history.replaceState(null, '', link(path, { ...Object.fromEntries(query), ...parameters }));
}

// queueLink takes a name or, as alerts have it, tenant/name.
export function queueLink(qualified, ...tab) {
  const [name, tenant = pickedTenant] = qualified.split('/').reverse();
  return link(['queues', name, ...tab], { tenant });
}

export const messageLink = (queue, id) => link(['queues', queue, 'messages'], { selector: `"sluice-id" = '${id}'`, open: id });
