// @ts-check
// Filters the table of decisions. Without this script the page shows every row and no controls.
"use strict";
{
  const form = /** @type {HTMLFormElement} */ (document.getElementById("filter"));
  const query = /** @type {HTMLInputElement} */ (document.getElementById("query"));
  const verdict = /** @type {HTMLSelectElement} */ (document.getElementById("verdict"));
  const status = /** @type {HTMLElement} */ (document.getElementById("matches"));
  /** @type {NodeListOf<HTMLTableRowElement>} */
  const elements = document.querySelectorAll("#decision-rows tr");
  const rows = Array.from(elements, (row) => ({
    row,
    text: Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase(),
  }));

  /** @type {() => void} */
  const apply = () => {
    const words = query.value.toLowerCase().split(/\s+/).filter(Boolean);
    let shown = 0;
    for (const { row, text } of rows) {
      const matches = ["", row.className].includes(verdict.value) && words.every((word) => text.includes(word));
      row.hidden = !matches;
      shown += Number(matches);
    }
    // This line is printed too, so that a filtered table never passes for the whole.
    const terms = [verdict.value, ...words].filter(Boolean).join(", ");
    status.textContent = terms ? `Filtered by ${terms}: ${shown} of ${rows.length} rows.` : "";
  };

  form.hidden = false;
  form.addEventListener("input", apply);
  form.addEventListener("submit", (event) => event.preventDefault());
  apply();
}
