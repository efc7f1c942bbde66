// Keeps the parts of a page that are marked data-live up to date.
(() => {
  const EVERY = 2000;
  const notice = document.getElementById("stale");
  const shown = new Map();
  let isPressed = false;
  let whyPaused = "";

  // A part that is replaced under the pointer or the keyboard would lose the click, the selection or the focus.
  const whyInUse = (part) => {
    if (!getSelection().isCollapsed && part.contains(getSelection().anchorNode)) return "you have text selected";
    if (part.querySelector(".action-select:checked")) return "rows are ticked";
    return part.querySelector(":focus-visible") ? "the keyboard is in this part of the page" : "";
  };

  const replace = (part, fresh) => {
    const scrolled = [...part.querySelectorAll("[data-scrolls]")].map((each) => [each.id, each.scrollLeft, each.scrollTop]);
    part.replaceChildren(...fresh.childNodes);
    for (const [id, left, top] of scrolled) document.getElementById(id)?.scrollTo(left, top);
  };

  // The theme's script holds on to a list's tick boxes, so those stay for as long as their number does.
  const replaceRows = (part, fresh) => {
    const [rows, freshRows] = [part, fresh].map((each) => each.querySelectorAll("#result_list tbody tr"));
    if (rows.length !== freshRows.length) {
      replace(part, fresh);
      const boxes = part.querySelectorAll("tr .action-select");
      return boxes.length && Actions(boxes, { parent: part });
    }
    rows.forEach((row, y) => {
      [...freshRows[y].cells].forEach((cell, x) => {
        const [box, freshBox] = [row.cells[x], cell].map((each) => each.querySelector(".action-select"));
        if (box) Object.assign(box, { value: freshBox.value, ariaLabel: freshBox.ariaLabel });
        else if (!row.cells[x].isEqualNode(cell)) row.cells[x].replaceWith(cell);
      });
    });
  };

  const update = (part, fresh) => {
    if (!part || isPressed || shown.get(part.id) === fresh.innerHTML) return;
    if (whyInUse(part)) return (whyPaused ||= whyInUse(part));
    shown.set(part.id, fresh.innerHTML);
    (part.id === "rows" ? replaceRows : replace)(part, fresh);
  };

  const refresh = async () => {
    const answer = await fetch(location.href, { headers: { "JCS-Refresh": "1" }, signal: AbortSignal.timeout(30000) });
    if (answer.redirected && answer.url.includes("/login/")) return "You have been logged out, so this page no longer updates.";
    if (answer.redirected) return "This page of the list is empty now.";
    if (answer.status === 204) return "This has been deleted.";
    if (!answer.ok) return `JCS answered ${answer.status}, so this page may be out of date.`;
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    whyPaused = "";
    for (const fresh of page.querySelectorAll("[data-live]")) update(document.getElementById(fresh.id), fresh);
    return whyPaused && `Updates are paused while ${whyPaused}.`;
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

  // The stylesheet shortens long names.
  addEventListener("pointerover", ({ target }) => {
    const cut = [target, target.closest?.("td, th")].find((each) => each?.matches?.("td, th, a") && each.scrollWidth > each.clientWidth);
    if (cut) cut.title = cut.innerText;
  });
  addEventListener("pointerdown", () => (isPressed = true));
  for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
    addEventListener(name, () => setTimeout(() => (isPressed = false)));
  }
  if (notice && document.querySelector("[data-live]")) setTimeout(keepFresh, EVERY / 4);
})();
