(() => {
  const csrfCookie = () => document.cookie.match(/jcs_csrf=(\w+)/)?.[1];
  const csrfAtLoad = csrfCookie();
  const hasText = (form) => form.matches("#content form:not(#changelist-form)") && form.querySelector("textarea, [type=text]");

  // A form that is sent after the session has ended leads to the login page, and what was typed is lost.
  const sendIfLoggedIn = async (form, button) => {
    const asked = { method: "HEAD", redirect: "manual", signal: AbortSignal.timeout(15000) };
    const answer = await fetch("/admin/jsi18n/", asked).catch(() => null);
    form.querySelector(".jc-unsent")?.remove();
    if (answer?.ok) {
      // Logging in again has changed the token.
      if (csrfCookie() !== csrfAtLoad) form.elements.csrfmiddlewaretoken.value = csrfCookie();
      form.isChecked = true;
      form.requestSubmit(button);
      return (form.isChecked = false);
    }
    const notice = Object.assign(document.createElement("p"), { className: "jc-notice jc-warn jc-unsent", role: "alert" });
    notice.innerHTML = answer?.type === "opaqueredirect"
      ? 'Your session has ended, so nothing was sent. <a class="jc-link" href="/admin/" target="_blank">Log in in a new tab</a>, then send this again.'
      : "JCS is not answering, so nothing was sent. Try again.";
    form.prepend(notice);
    notice.scrollIntoView({ block: "center" });
    form.sentAt = 0;
  };

  // A second click would abandon the first one's answer, which may hold a token that is shown only once.
  addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method !== "post" || form.isChecked || event.defaultPrevented || event.submitter?.formTarget === "_blank") return;
    if (Date.now() - (form.sentAt ?? 0) < 5000) return event.preventDefault();
    form.sentAt = Date.now();
    if (hasText(form) && form.id !== "login-form") {
      event.preventDefault();
      sendIfLoggedIn(form, event.submitter);
    }
  });

  // The browser's Back button would bring back a secret that was typed or shown.
  addEventListener("pagehide", () => {
    for (const form of document.forms) form.sentAt = 0;
    for (const each of document.querySelectorAll("[data-secret]")) each.value = each.textContent = "";
  });
  // Saving a field that was emptied above would remove its stored value.
  addEventListener("pageshow", (event) => {
    if (event.persisted && document.querySelector("form [data-secret]")) location.replace(location.href);
  });

  // Errors name lines, so a whole document's lines are numbered.
  addEventListener("DOMContentLoaded", () => {
    for (const area of document.querySelectorAll("textarea[data-numbered]")) {
      const gutter = Object.assign(document.createElement("div"), { className: "jc-gutter", ariaHidden: "true" });
      const draw = () => {
        gutter.textContent = area.value.split("\n").map((_, index) => index + 1).join("\n");
        Object.assign(gutter.style, { height: `${area.clientHeight}px`, top: `${area.offsetTop}px` });
        gutter.scrollTop = area.scrollTop;
      };
      area.parentElement.style.position = "relative";
      area.after(gutter);
      for (const name of ["input", "scroll"]) area.addEventListener(name, draw);
      new ResizeObserver(draw).observe(area);
    }
  });
})();
