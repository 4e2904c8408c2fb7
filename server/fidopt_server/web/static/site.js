// Times in the reader's zone, copy buttons, and a question before a form that cannot be undone. Pages work without.

document.documentElement.classList.add("scripted");

function showLocalTimes() {
  const two = (number) => String(number).padStart(2, "0");
  for (const time of document.querySelectorAll("time.moment:not([title])")) {
    const at = new Date(time.dateTime);
    const zone = new Intl.DateTimeFormat(undefined, { timeZoneName: "short" }).formatToParts(at).find((part) => part.type === "timeZoneName");
    time.title = time.textContent;
    time.textContent = `${at.getFullYear()}-${two(at.getMonth() + 1)}-${two(at.getDate())} ${two(at.getHours())}:${two(at.getMinutes())} ${zone.value}`;
  }
}

showLocalTimes();
document.addEventListener("refreshed", showLocalTimes);

document.addEventListener("click", async (event) => {
  const button = event.target.closest(".command button");
  if (!button) return;
  const text = button.parentElement.querySelector("pre");
  getSelection().selectAllChildren(text);
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    // Plain HTTP has no clipboard, which leaves the command selected.
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
