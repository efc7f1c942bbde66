// Keeps the parts of a page that are marked data-live up to date.
(() => {
  const EVERY = 2000;
  const notice = document.getElementById("stale");
  const shown = new Map();
  let isPressed = false;
  let isPaused = false;

  // A part that is replaced under the pointer or the keyboard would lose the click, the selection or the focus.
  const hasSelection = (part) => !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
  const isInUse = (part) => isPressed || hasSelection(part) || part.querySelector(":focus-visible");

  const replace = (part, fresh) => {
    if (shown.get(part.id) === fresh.innerHTML) return;
    if (isInUse(part)) return (isPaused ||= hasSelection(part));
    shown.set(part.id, fresh.innerHTML);
    const scrolled = [...part.querySelectorAll("[data-scrolls]")].map((each) => [each.id, each.scrollLeft, each.scrollTop]);
    part.replaceChildren(...fresh.childNodes);
    for (const [id, left, top] of scrolled) document.getElementById(id)?.scrollTo(left, top);
  };

  const refresh = async () => {
    const answer = await fetch(location.href, { headers: { "JCS-Refresh": "1" }, signal: AbortSignal.timeout(30000) });
    if (answer.redirected) return "You have been logged out, so this page no longer updates.";
    if (answer.status === 204) return "This has been deleted.";
    if (!answer.ok) return `JCS answered ${answer.status}, so this page may be out of date.`;
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    isPaused = false;
    for (const fresh of page.querySelectorAll("[data-live]")) replace(document.getElementById(fresh.id), fresh);
    return isPaused ? "Updates are paused while you have text selected." : "";
  };

  const keepFresh = async () => {
    const began = performance.now();
    if (!document.hidden) {
      notice.textContent = await refresh().catch(() => "JCS is not answering, so this page may be out of date.");
      notice.hidden = !notice.textContent;
    }
    // A slow server is asked less often.
    setTimeout(keepFresh, Math.min(Math.max(EVERY, 10 * (performance.now() - began)), 30000));
  };

  addEventListener("pointerdown", () => (isPressed = true));
  for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
    addEventListener(name, () => setTimeout(() => (isPressed = false)));
  }
  if (document.querySelector("[data-live]")) setTimeout(keepFresh, EVERY / 4);
})();
