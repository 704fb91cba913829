// Asks for a user name and password.
import { logIn } from '../core/viewer.js';
import { h, update } from '../ui/dom.js';
import { problemNotice } from '../ui/parts.js';

export function loginPage(done) {
  const name = h('input', { type: 'text', name: 'name', autocomplete: 'username', autocapitalize: 'off', required: true, autofocus: true });
  const password = h('input', { type: 'password', name: 'password', autocomplete: 'current-password', required: true });
  const outcome = h('div.outcome');

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await logIn({ name: name.value, password: password.value });
      done();
    } catch (problem) {
      update(outcome, problemNotice(problem));
      password.select();
    }
  }

  return h('form.card.login', { onsubmit },
    h('h1', 'Log in'),
    h('label.field', 'User name', name),
    h('label.field', 'Password', password),
    outcome,
    h('button.primary', 'Log in'),
    h('p.help', 'Use the same account as for MQTT and the API. The login ends when you close this tab.'));
}
