// A second click would abandon the first one's answer, which may hold a token that is shown only once.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.defaultPrevented || event.submitter?.formTarget === "_blank") return;
  if (Date.now() - (form.sentAt ?? 0) < 5000) return event.preventDefault();
  form.sentAt = Date.now();
});

// The browser's Back button would bring back a secret that was typed or shown.
addEventListener("pagehide", () => {
  for (const form of document.forms) form.sentAt = 0;
  for (const each of document.querySelectorAll("[data-secret]")) each.value = each.textContent = "";
});
