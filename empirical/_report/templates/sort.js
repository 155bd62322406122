const collator = new Intl.Collator(undefined, { numeric: true });

document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const numeric = heading.classList.contains("number");
  const rows = [...body.rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    const number = Number(text.replace("inf", "Infinity"));
    return { row, text, number, missing: numeric && Number.isNaN(number) };
  });
  // Missing values come last, whichever the direction.
  rows.sort((a, b) =>
    a.missing || b.missing
      ? a.missing - b.missing
      : sign * (numeric ? a.number - b.number : collator.compare(a.text, b.text)));
  body.replaceChildren();
  for (const { row } of rows) body.append(row);
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
});
