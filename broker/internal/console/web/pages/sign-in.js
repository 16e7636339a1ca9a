// The form that starts a session.
import { reasonOf, refusedWith, signIn } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { card } from "../lib/widgets.js";

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 * @param {string} why What has brought the user here, if it was not just opening the console.
 * @param {() => void} onSignedIn
 */
export function showSignIn(root, signal, why, onSignedIn) {
  const user = h("input", { id: "user", type: "text", autocomplete: "username", autocapitalize: "off", spellcheck: "false" });
  const password = h("input", { id: "password", type: "password", autocomplete: "current-password", required: true });
  const submit = h("button", { class: "primary" }, "Sign in");
  const outcome = h("p", { class: "problem", role: "alert" }, why);

  /** @param {SubmitEvent} event */
  async function send(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await signIn(user.value, password.value, signal);
      onSignedIn();
    } catch (error) {
      fill(outcome, refusedWith(error, 401) ? "That is not a user and password, or a token, of this broker." : reasonOf(error));
      password.select();
    }
    submit.disabled = false;
  }
  root.append(h("div", { class: "sign-in" }, card("Sign in",
    h("form", { onsubmit: send }, h("label", {}, "User", user), h("label", {}, "Password or token", password), submit), outcome,
    h("p", { class: "note" }, "Use the login that you use for NATS. With a token, leave the user empty."))));
  user.focus();
}
