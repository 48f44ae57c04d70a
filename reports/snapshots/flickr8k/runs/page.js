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
}// On a narrow screen, a table's own metric comes right after the row's name.
const narrow = matchMedia("(max-width: 700px)");
for (const table of document.querySelectorAll("table[data-lead]")) {
  for (const row of table.rows) {
    const cells = [...row.cells];
    const leading = cells.filter((cell) => cell.dataset.metric === table.dataset.lead);
    if (!leading.length) continue;
    const name = cells.slice(0, 1).filter((cell) => !cell.dataset.metric);
    const moved = [...new Set([...name, ...leading, ...cells])];
    const arrange = () => row.replaceChildren(...(narrow.matches ? moved : cells));
    narrow.addEventListener("change", arrange);
    if (narrow.matches) arrange();
  }
}

// A table that is wider than the page says so. The row's name never covers a part of a number.
for (const scroller of document.querySelectorAll(".scroll")) {
  const hint = Object.assign(document.createElement("p"), { className: "more quiet", textContent: "Scroll for more columns →" });
  new ResizeObserver(() => (scroller.scrollWidth > scroller.clientWidth + 1 ? scroller.before(hint) : hint.remove())).observe(scroller);
  scroller.addEventListener("scroll", () => {
    const name = scroller.querySelector("tbody th[scope=row]");
    const edge = name && getComputedStyle(name).position === "sticky" ? name.getBoundingClientRect().right : -Infinity;
    const cells = [...scroller.querySelectorAll("[data-metric]:not([colspan])")];
    const covered = cells.map((cell) => cell.getBoundingClientRect().left < edge - 6);
    cells.forEach((cell, place) => cell.classList.toggle("covered", covered[place]));
  });
}

// Escape closes the menu, and so does a click beside it.
for (const menu of document.querySelectorAll("nav details")) {
  addEventListener("keydown", ({ key }) => {
    if (key !== "Escape" || !menu.open) return;
    menu.open = false;
    menu.querySelector("summary").focus();
  });
  addEventListener("click", ({ target }) => menu.contains(target) || (menu.open = false));
}// Every command gets a button that copies it.
for (const command of document.querySelectorAll(".command")) {
  const button = Object.assign(document.createElement("button"), { className: "copy", textContent: "Copy" });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(command);
      button.textContent = "Selected: press Ctrl+C";
    }
  });
  command.after(button);
}