// Keeps the element #live up to date for as long as the server marks it with `data-refresh`.

const live = document.getElementById("live");
let shown = live.innerHTML;

while ("refresh" in live.dataset) {
  await new Promise((resume) => setTimeout(resume, document.hidden ? 10_000 : 1500));
  const response = await fetch(location.href).catch(() => null);
  if (!response?.ok) continue;
  if (response.redirected) location.reload();
  const page = new DOMParser().parseFromString(await response.text().catch(() => ""), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) continue;
  // What lies outside the element has changed too, such as a board with its plots.
  if (fresh.dataset.version !== live.dataset.version) location.reload();
  if (!("refresh" in fresh.dataset)) delete live.dataset.refresh;
  // Left alone when nothing has changed, so that the focus and a selection stay.
  if (fresh.innerHTML !== shown) {
    shown = fresh.innerHTML;
    live.replaceChildren(...fresh.childNodes);
    document.dispatchEvent(new Event("refreshed"));
  }
}
