// Writes figures for people.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const tenths = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });

export const count = (n) => whole.format(n);

export const compact = (n) => (n < 10 ? tenths : n < 1000 ? whole : short).format(n);

// A rate is unknown until two samples were taken.
export const rate = (perSecond) => (perSecond === undefined ? '…' : `${compact(perSecond)}/s`);

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

export const percent = (share) => (share > 0 && share < 0.01 ? '<1%' : `${Math.floor(share * 100)}%`);

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function bytes(n) {
  const units = ['B', 'kB', 'MB', 'GB', 'TB', 'PB', 'EB'];
  const power = Math.floor(Math.log10(Math.max(n, 1)) / 3);
  return `${tenths.format(n / 1000 ** power)} ${units[power]}`;
}

// exactSize writes a size so that the server reads back the same number.
export function exactSize(n) {
  const units = { TiB: 2 ** 40, TB: 1e12, GiB: 2 ** 30, GB: 1e9, MiB: 2 ** 20, MB: 1e6, KiB: 2 ** 10, kB: 1e3 };
  const [unit, size] = Object.entries(units).find(([, size]) => n > 0 && n % size === 0) ?? ['', 1];
  return `${n / size}${unit}`;
}

export function duration(seconds) {
  if (seconds < 1) return '<1s';
  for (const [size, unit, smallSize, smallUnit] of [[86400, 'd', 3600, 'h'], [3600, 'h', 60, 'm'], [60, 'm', 1, 's']]) {
    if (seconds < size) continue;
    const rest = Math.floor((seconds % size) / smallSize);
    return `${count(Math.floor(seconds / size))}${unit}${rest ? ` ${rest}${smallUnit}` : ''}`;
  }
  return `${Math.floor(seconds)}s`;
}

export const since = (time) => duration((Date.now() - Date.parse(time)) / 1000);

export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'long' });

// ranges writes ascending numbers as "0–3, 7".
export function ranges(numbers) {
  const runs = [];
  for (const n of numbers) {
    if (runs.at(-1)?.last === n - 1) runs.at(-1).last = n;
    else runs.push({ first: n, last: n });
  }
  return runs.map(({ first, last }) => (first === last ? first : `${first}–${last}`)).join(', ');
}

// shellWord quotes text for a command that the viewer will paste.
export const shellWord = (text) => (/^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
