// The search box: an ARIA combobox in a shadow root. Text from pages is only ever inserted as
// text nodes.
//
//   <script src="https://search.example.org/search.js" async></script>
//
// Optional attributes: data-target (CSS selector of the parent element), data-base-url (for an
// index built without --base-url), data-limit, data-placeholder, data-no-results,
// data-weak-results and data-error.
(() => {
  "use strict";

  const script = document.currentScript;
  const options = {
    limit: "8",
    placeholder: "Search",
    noResults: "No page matches.",
    weakResults: "No page matches well. These are the closest.",
    error: "Search is unavailable. Try again.",
    ...script.dataset,
  };
  const searchUrl = new URL("search", script.src);
  const isSearchPage = "searchPage" in options;
  const DEBOUNCE_MILLISECONDS = 40;
  const IME_KEY_CODE = 229; // Safari ends the composition before the keydown that confirms it

  const STYLE = `
    :host { display: block; position: relative; max-width: 44rem; }
    * { box-sizing: border-box; }
    input {
      width: 100%; min-height: 44px; padding: .5em .8em; font: inherit; font-size: max(16px, 1em);
      color: CanvasText; background: Canvas; border: 1px solid #8a8f98; border-radius: 8px;
    }
    input:focus { outline: 2px solid #2f6fde; outline-offset: -1px; }
    .panel { margin-top: 6px; color: CanvasText; background: Canvas; text-align: start; }
    .popup {
      position: absolute; inset-inline: 0; z-index: 2147483647; max-height: 70vh; overflow-y: auto;
      border: 1px solid #8a8f9880; border-radius: 8px; box-shadow: 0 8px 24px #0003;
    }
    p { margin: 0; padding: .6em .8em; }
    p:empty { padding: 0; }
    a {
      display: block; padding: .6em .8em; color: inherit; text-decoration: none;
      border-radius: 8px; overflow-wrap: anywhere; line-height: 1.4;
    }
    a:hover, a[aria-selected="true"] { background: #2f6fde22; }
    a[aria-selected="true"] { outline: 2px solid #2f6fde; outline-offset: -2px; }
    a > * { display: block; unicode-bidi: plaintext; }
    strong { color: light-dark(#1a54b8, #8db6ff); }
    strong span { font-weight: normal; }
    small { opacity: .7; }
    mark { color: inherit; background: #ffd54a66; border-radius: 2px; }
  `;

  function createElement(tag, attributes = {}, ...children) {
    const element = document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...children);
    return element;
  }

  // Offsets count code points, whereas JavaScript indexes strings by UTF-16 code unit.
  function markMatches(passage, matches) {
    const characters = Array.from(passage);
    const slice = (start, end) => characters.slice(start, end).join("");
    const nodes = [];
    let offset = 0;
    for (const [start, end] of matches) {
      nodes.push(slice(offset, start), createElement("mark", {}, slice(start, end)));
      offset = end;
    }
    return [...nodes, slice(offset)];
  }

  // A relative URL is relative to the root of the site that shows the box. The server's own page
  // has no such site, so it links to the server's text view, as a hit with no usable URL does.
  function resolveHitUrl(hit) {
    let url = new URL(`./?${new URLSearchParams({ page: hit.id })}`, searchUrl);
    if (hit.url && (!isSearchPage || /^https?:\/\//i.test(hit.url))) {
      try {
        const resolved = new URL(hit.url, new URL(options.baseUrl ?? "/", location.href));
        if (/^https?:$/.test(resolved.protocol)) url = resolved;
      } catch {
        // A table may hold any string as a URL.
      }
    }
    if (hit.anchor) url.hash = encodeURIComponent(hit.anchor);
    return url.href;
  }

  const input = createElement("input", {
    type: "search",
    role: "combobox",
    placeholder: options.placeholder,
    maxlength: "500",
    dir: "auto",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    enterkeyhint: "search",
    "aria-label": options.placeholder,
    "aria-autocomplete": "list",
    "aria-controls": "hits",
    "aria-expanded": "false",
  });
  const status = createElement("p", { role: "status" });
  const list = createElement("div", { id: "hits", role: "listbox", "aria-label": options.placeholder });
  const panel = createElement("div", { class: isSearchPage ? "panel" : "panel popup", hidden: "" }, status, list);
  const host = createElement("slidewise-search", { role: "search" });

  let controller = new AbortController(); // of the latest request
  let debounceTimer;
  let displayedQuery = "";
  let selectedIndex = -1;

  function setExpanded(isExpanded) {
    panel.hidden = !isExpanded;
    input.setAttribute("aria-expanded", isExpanded);
  }

  function selectHit(index) {
    list.children[selectedIndex]?.setAttribute("aria-selected", false);
    selectedIndex = index;
    const link = list.children[index];
    link?.setAttribute("aria-selected", true);
    link?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", link?.id ?? "");
  }

  function reportClick(searchId, hit) {
    const body = JSON.stringify({ search_id: searchId, id: hit.id });
    fetch(searchUrl, { method: "POST", body, keepalive: true, credentials: "omit" }).catch(() => {});
  }

  function createHitLink(hit, index, searchId) {
    const title = createElement("strong", {}, hit.title || hit.id);
    if (hit.heading && !hit.title.includes(hit.heading)) {
      title.append(createElement("span", {}, ` › ${hit.heading}`));
    }
    const link = createElement(
      "a",
      { id: `hit-${index}`, role: "option", tabindex: "-1", href: resolveHitUrl(hit) },
      title,
      createElement("span", {}, ...markMatches(hit.passage, hit.matches)),
      createElement("small", {}, hit.id),
    );
    for (const type of ["click", "auxclick"]) {
      link.addEventListener(type, (event) => {
        if (searchId && event.button < 2) reportClick(searchId, hit);
        if (!isSearchPage && type === "click") setExpanded(false);
      });
    }
    return link;
  }

  function render(query, message, hits = [], searchId = null) {
    selectHit(-1);
    displayedQuery = query;
    status.textContent = message;
    list.replaceChildren(...hits.map((hit, index) => createHitLink(hit, index, searchId)));
    setExpanded(Boolean(message || hits.length));
  }

  function cancelSearch() {
    clearTimeout(debounceTimer);
    controller.abort(); // so that a slow response cannot overwrite that of a newer query
  }

  async function runSearch() {
    cancelSearch();
    const { signal } = (controller = new AbortController());
    const query = input.value;
    if (isSearchPage) {
      history.replaceState(null, "", query ? `?${new URLSearchParams({ q: query })}` : location.pathname);
    }
    if (!query.trim()) return render(query, "");
    try {
      const url = `${searchUrl}?${new URLSearchParams({ q: query, limit: options.limit })}`;
      const response = await fetch(url, { signal, credentials: "omit" });
      if (!response.ok) throw new Error(`${url} returned status ${response.status}`);
      const { hits, search_id: searchId } = await response.json();
      if (signal.aborted) return;
      const isWeak = !hits.some((hit) => hit.relevant);
      render(query, !hits.length ? options.noResults : isWeak ? options.weakResults : "", hits, searchId);
    } catch (error) {
      if (signal.aborted) return;
      console.error(error);
      render(null, options.error);
    }
  }

  input.addEventListener("input", (event) => {
    cancelSearch();
    if (!event.isComposing || !/[\u3040-\u30ff\u3105-\u312f]/.test(event.data ?? "")) {
      // Android keyboards compose every word, so only unconverted kana and bopomofo are skipped.
      debounceTimer = setTimeout(runSearch, DEBOUNCE_MILLISECONDS);
    }
  });
  input.addEventListener("compositionend", runSearch);
  input.addEventListener("focus", () => setExpanded(Boolean(list.children.length)));
  input.addEventListener("keydown", async (event) => {
    event.stopPropagation(); // the host page sees the shadow host as the target, not a text field
    if (event.isComposing || event.keyCode === IME_KEY_CODE) return;
    const hitCount = list.children.length;
    if (hitCount && (event.key === "ArrowDown" || event.key === "ArrowUp")) {
      event.preventDefault();
      setExpanded(true);
      const isDown = event.key === "ArrowDown";
      selectHit(isDown ? (selectedIndex + 1) % hitCount : (selectedIndex < 1 ? hitCount : selectedIndex) - 1);
    } else if (event.key === "Enter") {
      event.preventDefault();
      if (displayedQuery !== input.value) await runSearch();
      if (displayedQuery === input.value) list.children[Math.max(selectedIndex, 0)]?.click();
    } else if (event.key === "Escape" && !panel.hidden && !isSearchPage) {
      event.preventDefault();
      cancelSearch();
      setExpanded(false);
    }
  });
  if (!isSearchPage) {
    panel.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus
    input.addEventListener("keydown", (event) => event.key === "Tab" && setExpanded(false));
    document.addEventListener("pointerdown", (event) => event.target !== host && setExpanded(false));
  }

  function mountSearchBox() {
    const root = host.attachShadow({ mode: "open" });
    const sheet = new CSSStyleSheet(); // unlike <style>, allowed by a strict Content-Security-Policy
    sheet.replaceSync(STYLE);
    root.adoptedStyleSheets = [sheet];
    root.append(input, panel);
    const target = options.target && document.querySelector(options.target);
    if (target) target.append(host);
    else if (document.body.contains(script)) script.after(host);
    else document.body.prepend(host);
    if (isSearchPage) {
      input.value = new URLSearchParams(location.search).get("q") ?? "";
      input.focus();
      runSearch();
    }
  }

  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", mountSearchBox);
  else mountSearchBox();
})();
