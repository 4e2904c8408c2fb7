// Sorts the table of a report or an archive. On the site the server does this, across pages.

for (const button of document.querySelectorAll(".board thead button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const { bestFirst } = heading.dataset;
    const reversed = heading.ariaSort === bestFirst;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.ariaSort = reversed === (bestFirst === "ascending") ? "descending" : "ascending";

    const order = (row) => row.cells[heading.cellIndex].dataset.order;
    const compare = heading.matches(".entry") ? (a, b) => a.localeCompare(b) : (a, b) => a - b;
    const rows = [...table.tBodies[0].rows];
    const known = rows.filter((row) => order(row) !== undefined);
    known.sort((a, b) => compare(order(a), order(b)) * (reversed ? -1 : 1));
    table.tBodies[0].append(...known, ...rows.filter((row) => order(row) === undefined));
  });
}
