// Shows a payload as JSON, text or hex.
import { bytes as size } from '../core/format.js';
import { h } from './dom.js';
import { button } from './parts.js';

// More than this would freeze the page; the download has it all.
const shownBytes = { JSON: 64_000, Text: 256_000, Hex: 16_384 };
const deepestIndent = 40;

export function bytesOf(message) {
  if (message.payload_base64 === undefined) return new TextEncoder().encode(message.payload ?? '');
  const text = atob(message.payload_base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

// indented works on the text's own tokens, since parsing would round large numbers and drop repeated keys.
function indented(json) {
  const tokens = json.match(/"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+/g);
  const opens = (token) => token === '{' || token === '[', closes = (token) => token === '}' || token === ']';
  let depth = 0;
  const newLine = () => '\n' + '  '.repeat(Math.min(depth, deepestIndent));
  return tokens.map((token, i) => {
    if (opens(token)) return closes(tokens[i + 1]) ? token : (depth++, token + newLine());
    if (closes(token)) return opens(tokens[i - 1]) ? token : (depth--, newLine() + token);
    if (token === ',') return token + newLine();
    if (token === ':') return ': ';
    return h(tokens[i + 1] === ':' ? 'span.json-key' : token[0] === '"' ? 'span.json-text' : 'span.json-value', token);
  });
}

export const hexOf = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join(' ');

function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...row.map((byte) => (byte >= 32 && byte < 127 ? byte : 46)));
    lines.push(`${at.toString(16).padStart(6, '0')}  ${hexOf(row).padEnd(47)}  ${letters}`);
  }
  return lines.join('\n');
}

function download(name, bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: 'application/octet-stream' }));
  h('a', { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// payloadView shows the chosen view, or the one that suits the payload, and calls choose with another.
export function payloadView(message, chosen, choose) {
  const bytes = bytesOf(message), binary = message.payload_base64 !== undefined;
  const json = !binary && bytes.length <= shownBytes.JSON && isJSON(message.payload);
  const views = json ? ['JSON', 'Text', 'Hex'] : ['Text', 'Hex'];
  const view = views.includes(chosen) ? chosen : binary ? 'Hex' : views[0];
  const part = bytes.subarray(0, shownBytes[view]);
  const content = view === 'JSON' ? indented(message.payload) : view === 'Hex' ? hexDump(part) : new TextDecoder().decode(part);
  return h('div.payload',
    h('div.actions',
      h('div.segments', { role: 'group', 'aria-label': 'Show the payload as' },
        views.map((name) => h('button', { type: 'button', 'aria-pressed': name === view, onclick: () => choose(name) }, name))),
      h('span.muted', part.length < bytes.length && `The first ${size(part.length)} of `, size(bytes.length)),
      button('Download', () => download(`${message.id}.bin`, bytes), 'quiet')),
    h(view === 'Hex' ? 'pre.hex' : 'pre', { tabindex: 0 }, bytes.length ? content : h('span.muted', 'The payload is empty.')));
}
