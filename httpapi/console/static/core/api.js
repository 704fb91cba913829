// Calls the public API. Addresses are relative, so a proxy may serve the console below any path.
import { pickedTenant } from './place.js';

const storageKey = 'sluice.credentials';

// Session storage ends with the tab, and no other tab sees it.
export const credentials = {
  get: () => JSON.parse(sessionStorage.getItem(storageKey)),
  set: (value) => sessionStorage.setItem(storageKey, JSON.stringify(value)),
  clear: () => sessionStorage.removeItem(storageKey),
};

// Problem is a call that failed. Its status is 0 if there was no answer.
export class Problem extends Error {
  constructor({ detail, status = 0, field }) {
    super(detail);
    Object.assign(this, { status, field });
  }
}

let loginNeeded;

// onLoginNeeded names what happens when the viewer's credentials stop working.
export function onLoginNeeded(handler) {
  loginNeeded = handler;
}

// path is a template tag that escapes each value into one part of an address.
export function path(texts, ...values) {
  return String.raw(texts, ...values.map(encodeURIComponent));
}

function authorization({ name, password }) {
  return 'Basic ' + btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`)));
}

function inTenant(address) {
  if (!pickedTenant || !address.startsWith('v1/') || address.startsWith('v1/tenants')) return address;
  return address + (address.includes('?') ? '&' : '?') + path`tenant=${pickedTenant}`;
}

// call returns the answer's JSON, or throws a Problem. With trying, it tests credentials that are not stored.
export async function call(method, address, { body, signal, trying, conditions } = {}) {
  // Without this header, a 401 opens the browser's own password dialog.
  const headers = { 'X-Requested-With': 'sluice-console', ...conditions };
  const login = trying ?? credentials.get();
  if (login) headers.Authorization = authorization(login);
  let response, text;
  try {
    response = await fetch(trying ? address : inTenant(address), { method, headers, signal, body: JSON.stringify(body), credentials: 'omit', cache: 'no-store' });
    text = await response.text();
  } catch {
    throw new Problem({ detail: 'Sluice does not answer' });
  }
  if (response.ok) return text ? JSON.parse(text) : null;
  if (response.status === 401 && !trying) loginNeeded?.();
  if (response.headers.get('Content-Type') === 'application/problem+json') throw new Problem(JSON.parse(text));
  throw new Problem({ status: response.status, detail: `the server answered ${response.status} ${response.statusText}` });
}

export const get = (address, signal) => call('GET', address, { signal });

// create is a PUT that refuses to replace what is there.
export async function create(address, body) {
  try {
    return await call('PUT', address, { body, conditions: { 'If-None-Match': '*' } });
  } catch (problem) {
    throw problem.status === 412 ? new Problem({ status: 412, field: 'name', detail: 'this name is taken' }) : problem;
  }
}

let description;

// schemaOf returns the schema of a call's JSON body, from the OpenAPI document.
export async function schemaOf(operationId) {
  description ??= await get('openapi.json');
  const operation = Object.values(description.paths).flatMap(Object.values).find((o) => o.operationId === operationId);
  const { schema } = operation.requestBody.content['application/json'];
  return description.components.schemas[(schema.items ?? schema).$ref.split('/').pop()];
}
