// @ts-check
// The console's page. outgate renders and escapes every part; this script fetches them, puts each in the place
// of the element that has its id, and sends what buttons and forms ask for.
"use strict";
{
  /** @typedef {{url: string, every: number, tag?: string, problem?: string, wake?: () => void}} Part */

  const TOKEN = "outgate-token";
  const PATIENCE_MS = 120_000;
  /** A question that has just moved under the pointer was not the one that the click was meant for. */
  const SETTLE_MS = 400;
  const VIEWS = { 1: "/", 2: "/refusals", 3: "/questions" };

  /** @type {(id: string) => HTMLElement} */
  const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
  /** @type {(selector: string, root?: ParentNode) => HTMLElement[]} */
  const all = (selector, root = document) => Array.from(root.querySelectorAll(selector), (found) => /** @type {HTMLElement} */ (found));
  /** @type {(id: string) => Node} */
  const copyOf = (id) => /** @type {HTMLTemplateElement} */ (byId(id)).content.cloneNode(true);
  /** @type {(form: HTMLElement) => Record<string, string>} */
  const valuesOf = (form) => {
    const entries = Array.from(new FormData(/** @type {HTMLFormElement} */ (form)), ([name, value]) => [name, String(value).trim()]);
    return Object.fromEntries(entries.filter(([, value]) => value));
  };
  /** @type {() => string} */
  const runId = () => location.pathname.split("/")[2] ?? "";

  /** @type {Part[]} */
  let parts = [];
  let isPointerDown = false;
  let questionsMoved = 0;
  let toastTimer = 0;
  /** The HTML that each element was last given. @type {WeakMap<Element, string>} */
  const shown = new WeakMap();

  /** @type {(path: string, init?: RequestInit) => Promise<Response>} */
  const send = async (path, init = {}) => {
    const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN)}`, ...init.headers };
    const response = await fetch(path, { ...init, headers });
    if (response.status === 401) showLogin(await problemOf(response.clone()));
    return response;
  };

  /** @type {(response: Response) => Promise<string>} */
  const problemOf = async (response) => {
    const text = await response.json().then((body) => String(body.error), () => `the answer was ${response.status}`);
    return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
  };

  /** @type {(text: string, failed?: boolean) => void} */
  const toast = (text, failed = false) => {
    Object.assign(byId("toast"), { textContent: text, hidden: false, className: failed ? "failed" : "" });
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => (byId("toast").hidden = true), failed ? 8000 : 2500);
  };

  /** Fetches a part for as long as its view is shown. @type {(part: Part) => Promise<void>} */
  const keepFresh = async (part) => {
    while (parts.includes(part)) {
      await refresh(part).catch(() => parts.includes(part) && (byId("offline").hidden = false));
      await new Promise((resolve) => {
        part.wake = () => resolve(undefined);
        setTimeout(part.wake, document.hidden ? 5000 : part.every);
      });
    }
  };

  /** @type {(part: Part) => Promise<void>} */
  const refresh = async (part) => {
    const signal = AbortSignal.timeout(part.url === "/parts/session" ? 5000 : PATIENCE_MS);
    const response = await send(part.url, { signal, headers: part.tag ? { "If-None-Match": part.tag } : {} });
    const html = response.ok ? await response.text() : null;
    part.problem = response.ok || response.status === 304 ? "" : await problemOf(response);
    if (!parts.includes(part)) return;
    byId("offline").hidden = true;
    all("#problem").forEach((box) => (box.textContent = parts.find((each) => each.problem)?.problem ?? ""));
    if (html === null) return;
    const pieces = Object.assign(document.createElement("template"), { innerHTML: html }).content.children;
    // A piece that had to wait is asked for again.
    part.tag = Array.from(pieces).map(place).every(Boolean) ? (response.headers.get("ETag") ?? "") : "";
    decorate();
  };

  /** Keeps the focus and the scrolling. False if the reader is busy with the element. @type {(piece: Element) => boolean} */
  const place = (piece) => {
    const [old, html, selection] = [byId(piece.id), piece.outerHTML, getSelection()];
    if (!old || shown.get(old) === html) return true;
    const isSelected = selection?.isCollapsed === false && old.contains(selection.anchorNode);
    const isPaused = piece.id === "decision-list" && byId("pause").ariaPressed === "true";
    if (isPointerDown || isSelected || isPaused) return false;

    const focused = all(":focus", old)[0]?.dataset.key;
    const scrolled = all(".scroll", old).map((box) => [box.scrollLeft, box.scrollTop]);
    noteChanges(old, piece);
    old.replaceWith(piece);
    shown.set(piece, html);
    all(".scroll", piece).forEach((box, index) => box.scrollTo(scrolled[index]?.[0] ?? 0, scrolled[index]?.[1] ?? 0));
    if (focused) all("[data-key]", piece).find((each) => each.dataset.key === focused)?.focus({ preventScroll: true });
    return true;
  };

  /** @type {(old: Element, piece: Element) => void} */
  const noteChanges = (old, piece) => {
    /** @type {(selector: string, root: Element) => (string | undefined)[]} */
    const keys = (selector, root) => all(selector, root).map((each) => each.dataset.key);
    const [before, after] = [old, piece].map((root) => keys(".question", root));
    if (after.some((key, index) => before[index] !== undefined && before[index] !== key)) questionsMoved = Date.now();
    if (piece.id === "decision-list" && old.hasAttribute("data-live")) {
      const newest = keys("tbody tr", old)[0];
      const follows = piece.hasAttribute("data-whole") || keys("tbody tr", piece).includes(newest);
      byId("skipped").hidden = !piece.hasAttribute("data-live") || (byId("skipped").hidden && follows);
    }
  };

  /** What follows from the parts, the clock and the filter. @type {() => void} */
  const decorate = () => {
    const waiting = byId("waiting").textContent;
    document.title = `${waiting ? `(${waiting}) ` : ""}${all("h1")[0]?.textContent} · outgate`;
    for (const clock of all("[data-until]")) {
      const seconds = Math.max(0, Math.round((Date.parse(clock.dataset.until ?? "") - Date.now()) / 1000));
      clock.textContent = seconds < 100 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
    }
    if (!byId("filter")) return;
    byId("grant").hidden = !byId("actions").hasAttribute("data-may-grant");
    byId("pause").hidden = !byId("decision-list").hasAttribute("data-live");
    const { text = "", verdict = "" } = valuesOf(byId("filter"));
    const words = text.toLowerCase().split(/\s+/);
    for (const row of all("#decision-list tbody tr")) {
      const content = text && row.textContent.toLowerCase();
      row.hidden = !(["", row.className].includes(verdict) && words.every((word) => content.includes(word)));
    }
  };

  /** @type {(wanted: [string, number][]) => void} */
  const watch = (wanted) => {
    parts = wanted.map(([url, every]) => ({ url: `/parts/${url}`, every }));
    parts.forEach(keepFresh);
  };

  /** @type {() => string} */
  const viewName = () => (runId() ? "run" : location.pathname.slice(1) || "runs");

  /** @type {() => void} */
  const watchView = () => {
    const run = `runs/${runId()}`;
    /** @type {[string, number][]} */
    const own = runId()
      ? [[`${run}/decisions`, 400], [`${run}/state`, 1000], [`${run}/report`, 2000]]
      : [[viewName() + location.search, viewName() === "refusals" ? 2000 : 1000]];
    watch([["session", 1000], ...own]);
  };

  /** Builds the view that the address names. @type {() => void} */
  const showView = () => {
    if (!localStorage.getItem(TOKEN)) return showLogin("");
    byId("view").replaceChildren(copyOf(`view-${viewName()}`));
    all("[data-search]").forEach((slot) => slot.replaceWith(copyOf("search-form")));
    all("#run-id").forEach((title) => (title.textContent = runId()));
    const query = new URLSearchParams(location.search);
    for (const field of all("#search [name], #filter [name]")) {
      Object.assign(field, { value: query.get(field.getAttribute("name") ?? "") ?? "" });
    }
    all("#bar [data-view]").forEach((link) => (link.ariaCurrent = link.dataset.view?.startsWith(viewName()) ? "page" : null));
    watchView();
    decorate();
  };

  /** @type {(problem: string) => void} */
  const showLogin = (problem) => {
    parts = [];
    localStorage.removeItem(TOKEN);
    byId("view").replaceChildren(copyOf("view-login"));
    for (const id of ["who", "waiting"]) {
      byId(id).replaceChildren();
      shown.delete(byId(id));
    }
    byId("login-problem").textContent = problem;
    all("#login input")[0].focus();
    decorate();
  };

  /** @type {(address: string) => void} */
  const go = (address) => {
    history.pushState(null, "", address);
    showView();
    scrollTo(0, 0);
    byId("view").focus({ preventScroll: true });
  };

  /** The address holds the search and the filter, so that a link shows others the same. @type {(values: Record<string, string>) => void} */
  const setQuery = (values) => {
    const query = String(new URLSearchParams(values));
    history.replaceState(null, "", location.pathname + (query && `?${query}`));
    if (runId()) decorate();
    else watchView();
  };

  /** @type {(button: HTMLElement) => Promise<boolean>} */
  const confirmed = (button) =>
    new Promise((resolve) => {
      const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
      byId("confirm-text").textContent = button.dataset.confirm ?? "";
      byId("confirm-yes").textContent = button.textContent;
      dialog.returnValue = "";
      dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
      dialog.showModal();
    });

  /** Gives the response if it is a success, and tells of anything else. @type {(path: string, init?: RequestInit) => Promise<Response | null>} */
  const attempt = async (path, init) => {
    const response = await send(path, init).catch(() => null);
    if (!response?.ok) toast(response ? await problemOf(response) : "outgate did not answer, so this may not have been done.", true);
    parts.forEach((part) => part.wake?.());
    return response?.ok ? response : null;
  };

  /** @type {(button: HTMLElement) => Promise<void>} */
  const act = async (button) => {
    const { post, delete: remove, body, confirm, done, press } = button.dataset;
    if (press && Date.now() - questionsMoved < SETTLE_MS) return toast("The questions have just moved. Look again, and answer.", true);
    if (confirm && !(await confirmed(button))) return;
    button.toggleAttribute("disabled", true);
    if (await attempt(post ?? remove ?? "", { method: post ? "POST" : "DELETE", body })) toast(done ?? "Done");
    button.toggleAttribute("disabled", false);
  };

  /** @type {(format: string) => Promise<void>} */
  const download = async (format) => {
    const name = `${runId()}.${format === "ocsf" ? "ocsf.jsonl" : format}`;
    const file = await (await attempt(`/exports/${runId()}/${format}`))?.blob();
    if (!file) return;
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
    toast(`Saved ${name}`);
  };

  document.addEventListener("click", (event) => {
    const target = /** @type {HTMLElement | null} */ (/** @type {Element} */ (event.target).closest("a, button"));
    if (!target) return;
    const href = target.getAttribute("href");
    if (href?.startsWith("/") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      go(href);
    } else if (target.dataset.post || target.dataset.delete) act(target);
    else if (target.dataset.export) download(target.dataset.export);
    else if (target.dataset.page) setQuery({ ...valuesOf(byId("search")), page: target.dataset.page });
    else if (target.id === "pause") target.ariaPressed = String(target.ariaPressed !== "true");
    else if (target.id === "sign-out") showLogin("");
    else if (target.id === "show-keys") /** @type {HTMLDialogElement} */ (byId("keys")).showModal();
  });

  document.addEventListener("input", (event) => {
    const form = /** @type {HTMLInputElement} */ (event.target).form;
    if (form?.matches("#search, #filter")) setQuery(valuesOf(form));
  });

  document.addEventListener("submit", async (event) => {
    const form = /** @type {HTMLFormElement} */ (event.target);
    if (form.method === "dialog") return;
    event.preventDefault();
    if (form.id === "login") {
      // A field cannot carry other characters, and no token has them.
      localStorage.setItem(TOKEN, valuesOf(form).token.replace(/[^!-~]/g, ""));
      showView();
    } else if (form.id === "grant") {
      if (!(await attempt("/v1/grants", { method: "POST", body: JSON.stringify({ ...valuesOf(form), run: runId() }) }))) return;
      toast("Granted");
      form.reset();
    }
  });

  document.addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.key === "Escape" && target.matches("input, select")) return target.blur();
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("input, select, dialog")) return;
    const items = all("[data-item]");
    const current = items.findIndex((item) => item.contains(target));
    const answer = items[current] && all("[data-press]", items[current]).find((button) => button.dataset.press === event.key);
    const view = Object.entries(VIEWS).find(([key]) => key === event.key);
    if (view) go(view[1]);
    else if (event.key === "/") all("input[type=search]")[0]?.focus();
    else if (event.key === "?") byId("show-keys").click();
    else if (event.key === "j") items[Math.min(current + 1, items.length - 1)]?.focus();
    else if (event.key === "k") items[Math.max(current - 1, 0)]?.focus();
    else if (answer && !event.repeat) act(answer);
    else return;
    event.preventDefault();
  });

  document.addEventListener("pointerdown", (event) => (isPointerDown = event.button === 0));
  for (const end of ["pointerup", "pointercancel", "pointerleave"]) document.addEventListener(end, () => (isPointerDown = false));
  document.addEventListener("visibilitychange", () => parts.forEach((part) => part.wake?.()));
  setInterval(decorate, 1000);

  /** Trades the code of a one-time link, if the address has one, and shows the view. @type {() => Promise<void>} */
  const open = async () => {
    const code = new URLSearchParams(location.hash.slice(1)).get("login");
    if (code) {
      history.replaceState(null, "", location.pathname + location.search);
      const response = await fetch("/login", { method: "POST", body: JSON.stringify({ code }) });
      if (response.ok) localStorage.setItem(TOKEN, (await response.json()).token);
      else if (!localStorage.getItem(TOKEN)) return showLogin(await problemOf(response));
    }
    showView();
  };
  let address = "";
  addEventListener("popstate", () => {
    // A link within the page only scrolls.
    if (location.hash === "" || location.hash.startsWith("#login") || address !== location.pathname) open();
  });
  document.addEventListener("click", () => (address = location.pathname), true);
  open();
}
