// Follows a job's log. Whatever the job wrote is only ever set as text.
(() => {
  const MOST_KEPT = 1 << 20;
  const panel = document.getElementById("log");
  const [output, status, download] = ["pre", ".jc-status", "a"].map((each) => panel.querySelector(each));
  const [attempt, rank] = ["attempt", "rank"].map((name) => panel.querySelector(`[name=${name}]`));
  let reading;

  const address = (more) => `${panel.dataset.url}?${new URLSearchParams({ attempt: attempt.value, rank: rank.value, ...more })}`;
  const rest = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

  // As a terminal would show it: without colour codes, and with progress bars that overwrite their line.
  const plain = (text) =>
    text
      .replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "")
      .split("\n")
      .map((line) => line.split("\r").findLast(Boolean) ?? "")
      .join("\n");

  const follow = async () => {
    const mine = (reading = { offset: "", attempt: attempt.value, unfinished: "", isCut: false });
    const lastLine = new Text();
    output.replaceChildren(lastLine);
    download.href = address({ download: 1 });

    const append = (text) => {
      const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
      const all = mine.unfinished + text;
      const end = all.lastIndexOf("\n") + 1;
      mine.unfinished = all.slice(end).slice(-MOST_KEPT);
      if (end) lastLine.before(plain(all.slice(0, end)));
      lastLine.data = plain(mine.unfinished);
      while (output.childNodes.length > 2 && output.textContent.length > MOST_KEPT) {
        output.firstChild.remove();
        mine.isCut = true;
      }
      if (isAtEnd) output.scrollTop = output.scrollHeight;
    };

    while (reading === mine) {
      const page = await fetch(address({ offset: mine.offset, attempt: mine.attempt }))
        .then((answer) => answer.json())
        .catch(() => ({ problem: "JCS is not answering." }));
      if (reading !== mine) return;
      if (page.problem) {
        status.textContent = page.problem;
      } else {
        if (!attempt.value && page.attempt && page.attempts > page.attempt) return follow();
        mine.isCut ||= mine.offset === "" && page.offset > 0;
        Object.assign(mine, { offset: page.next_offset, attempt: page.attempt ?? "" });
        if (page.text) append(page.text);
        // Far behind, it is better to jump to the end than to read it all.
        if (page.size - page.next_offset > 4 * MOST_KEPT) return rest(1).then(() => reading === mine && follow());
        const state = !page.attempt ? "It has not started." : !page.complete ? "Following." : page.size ? "" : "It wrote nothing.";
        status.textContent = `${mine.isCut ? "Only the end is shown. " : ""}${state}`;
        if (page.next_offset > page.offset && page.next_offset < page.size) continue;
      }
      // Even a finished job can be retried.
      do await rest(page.complete || page.problem ? 3 : 1);
      while (document.hidden);
    }
  };

  panel.addEventListener("change", follow);
  follow();
})();
