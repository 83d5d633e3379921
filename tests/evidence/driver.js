// @ts-check
// Uses the report's filter as a person would, and writes what it saw into <output> for lab_report.rs.
"use strict";
window.addEventListener("load", () => {
  const page = /** @type {Document} */ (document.querySelector("iframe")?.contentDocument);

  /** @type {(id: string, value: string) => void} */
  const enter = (id, value) => {
    const control = /** @type {HTMLInputElement} */ (page.getElementById(id));
    control.value = value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  /** @type {() => number} */
  const count = () => Array.from(page.querySelectorAll("#decision-rows tr")).filter((row) => row.checkVisibility()).length;

  const visible = [count()];
  enter("verdict", "deny");
  visible.push(count());
  enter("query", "B.test");
  visible.push(count());
  const status = page.getElementById("matches")?.textContent;
  enter("verdict", "allow");
  visible.push(count());
  enter("verdict", "");
  enter("query", "");
  visible.push(count());

  const seen = {
    visible,
    status,
    title: page.title,
    images: page.images.length,
    controls: page.getElementById("filter")?.checkVisibility(),
    sideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    condensed: page.querySelector("#decisions .condensed")?.textContent,
  };
  document.querySelector("output")?.append(JSON.stringify(seen));
});
