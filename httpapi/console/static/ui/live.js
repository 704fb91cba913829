// Keeps a page up to date.
import { h, update } from './dom.js';
import { problemNotice } from './parts.js';

const intervalMs = 2000;
// Waiting this many times as long as an update took keeps a large broker's console from loading it.
const restFactor = 8;

// live runs load now, and then again and again while the tab is visible, until
// signal aborts. Only the first failure is thrown; later ones show in the banner.
export async function live(signal, load) {
  const banner = h('div.banner');
  let timer, running = Promise.resolve();

  async function run() {
    const start = performance.now();
    try {
      await load();
      update(banner);
    } finally {
      clearTimeout(timer);
      timer = setTimeout(tick, Math.min(30_000, Math.max(intervalMs, restFactor * (performance.now() - start))));
    }
  }
  // One load follows another, so that an old answer never replaces a newer one.
  function refresh() {
    running = running.then(() => signal.aborted || run())
      .catch((problem) => update(banner, problemNotice(problem, '. What you see may be out of date.')));
    return running;
  }
  function tick() {
    if (!document.hidden) refresh();
  }

  await load();
  timer = setTimeout(tick, intervalMs / 2);
  document.addEventListener('visibilitychange', tick, { signal });
  return { banner, refresh };
}
