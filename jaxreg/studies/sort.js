// A click on a heading sorts its table: numbers by value, then text, and gaps last in either direction.
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(a, b, sign) {
  const rank = (cell) => ("number" in cell.dataset ? 0 : cell.textContent ? 1 : 2);
  if (rank(a) !== rank(b)) return rank(a) - rank(b);
  if (rank(a) === 0) return sign * (a.dataset.number - b.dataset.number);
  return sign * collator.compare(a.textContent, b.textContent);
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const at = heading.cellIndex;
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[at], b.cells[at], sign)));
  });
}
