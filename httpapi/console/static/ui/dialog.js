// Asks before a change, and reports after it.
import { h, update } from './dom.js';
import { button, problemNotice } from './parts.js';

const toastMs = 6000;

export function toast(text) {
  const note = h('div.toast', text);
  document.getElementById('toasts').append(note);
  setTimeout(() => note.remove(), toastMs);
}

// confirm runs act if the viewer agrees, and resolves to whether it succeeded.
// act(progress) returns the words for its outcome; if it throws, the dialog stays open and says why.
export function confirm({ title, content, verb, dangerous, act }) {
  return new Promise((resolve) => {
    const outcome = h('div'), go = h(dangerous ? 'button.danger.solid' : 'button.primary', verb);
    const cancel = button('Cancel', () => dialog.close());
    const stopping = new AbortController();
    let running = Promise.resolve(false);

    async function run() {
      go.disabled = true;
      try {
        toast(await act((text) => update(outcome, h('p.muted', text)), stopping.signal));
        dialog.close();
        return true;
      } catch (problem) {
        if (!dialog.open) toast(problem.message);
        update(outcome, problemNotice(problem));
        go.disabled = false;
        cancel.focus();
        return false;
      }
    }
    function onsubmit(event) {
      event.preventDefault();
      running = run();
    }
    function onclose() {
      stopping.abort();
      dialog.remove();
      resolve(running);
    }

    const dialog = h('dialog', { onclose, 'aria-labelledby': 'dialog-title' },
      h('form', { onsubmit }, h('h2', { id: 'dialog-title' }, title), content, outcome, h('div.actions', cancel, go)));
    document.body.append(dialog);
    dialog.showModal();
    (dangerous ? cancel : go).focus();
  });
}
