// Follows a job's log. The server turns it into HTML, and escapes whatever the job wrote.
(() => {
  const MOST_KEPT = 1 << 20;
  const panel = document.getElementById("log");
  const [output, status, download] = ["pre", ".jc-status", "a"].map((each) => panel.querySelector(each));
  const [attempt, rank] = ["attempt", "rank"].map((name) => panel.querySelector(`[name=${name}]`));
  let reading;

  const address = (more) => `${panel.dataset.url}?${new URLSearchParams({ attempt: attempt.value, rank: rank.value, ...more })}`;
  const rest = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

  const isSelected = () => {
    const is = !getSelection().isCollapsed && output.contains(getSelection().anchorNode);
    if (is && status.textContent.endsWith("Following.")) status.textContent = "Paused while you have text selected.";
    return is;
  };
  const token = () => document.querySelector("[name=csrfmiddlewaretoken]").value;
  const span = (html) => Object.assign(document.createElement("span"), { innerHTML: html });

  const follow = async () => {
    const mine = (reading = { offset: "", attempt: attempt.value, redraw: "", isCut: false });
    const openRows = span("");
    output.replaceChildren(openRows);
    download.href = address({ download: 1 });

    const append = (shown) => {
      const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
      if (shown.settled) openRows.before(span(shown.settled));
      openRows.innerHTML = shown.open;
      mine.redraw = shown.redraw;
      while (output.childNodes.length > 2 && output.textContent.length > MOST_KEPT) {
        output.firstChild.remove();
        mine.isCut = true;
      }
      if (isAtEnd) output.scrollTop = output.scrollHeight;
    };

    while (reading === mine) {
      const sent = { method: "POST", body: mine.redraw, headers: { "X-CSRFToken": token() } };
      const page = await fetch(address({ offset: mine.offset, attempt: mine.attempt }), sent)
        .then((answer) => (answer.redirected || answer.status === 403 ? { problem: "Reload the page to follow on." } : answer.json()))
        .catch(() => ({ problem: "JCS is not answering." }));
      if (reading !== mine) return;
      if (page.problem) {
        status.textContent = page.problem;
      } else {
        if (!attempt.value && page.attempt && page.attempts > page.attempt) return follow();
        mine.isCut ||= mine.offset === "" && page.offset > 0;
        Object.assign(mine, { offset: page.next_offset, attempt: page.attempt ?? "" });
        if (page.shown) append(page.shown);
        // Far behind, it is better to jump to the end than to read it all.
        if (page.size - page.next_offset > 4 * MOST_KEPT) return rest(1).then(() => reading === mine && follow());
        const state = !page.attempt ? "It has not started." : !page.complete ? "Following." : page.size ? "" : "It wrote nothing.";
        status.textContent = `${mine.isCut ? "Only the end is shown. " : ""}${state}`;
        if (page.next_offset > page.offset && page.next_offset < page.size) continue;
      }
      // Even a finished job can be retried.
      do await rest(page.complete || page.problem ? 3 : 1);
      while (document.hidden || isSelected());
    }
  };

  panel.addEventListener("change", follow);
  follow();
})();
