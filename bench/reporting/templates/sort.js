// A click on a column's heading sorts by it: highest first, lowest first, then the paper's order.
for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0], original = [...body.rows];
  const cells = new Map(original.map((row) => [row, [...row.cells]])); // a narrow screen moves them
  for (const button of table.querySelectorAll("button[data-column]")) {
    button.addEventListener("click", () => {
      const heading = button.parentElement;
      const order = { null: "descending", descending: "ascending" }[heading.getAttribute("aria-sort")];
      for (const other of table.querySelectorAll("[aria-sort]")) other.removeAttribute("aria-sort");
      if (!order) return body.replaceChildren(...original);
      heading.setAttribute("aria-sort", order);
      const value = (row) => cells.get(row)[button.dataset.column]?.dataset.value;
      const rows = original.filter((row) => !row.querySelector(".group"));
      const sign = order === "ascending" ? 1 : -1;
      const compare = (a, b) => (isNaN(a) || isNaN(b) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
      const sorted = rows.filter(value).sort((a, b) => sign * compare(value(a), value(b)));
      body.replaceChildren(...sorted, ...rows.filter((row) => !value(row)));
    });
  }
}
