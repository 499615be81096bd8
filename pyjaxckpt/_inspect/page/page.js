"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const PAGE_ROWS = 500, FIRST_ROWS = 150, PICTURE_LEVELS = 5, BLOCK_HEIGHT = 24;
const HUES = [212, 160, 38, 275, 190, 95];
const byId = (id) => document.getElementById(id);
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

// The rows come in order, each with its depth.
function link(listed) {
  const above = [];
  const rows = listed.map(([depth, label, role, text, note, bytes, stats]) => {
    const parent = depth ? above[depth - 1] : null;
    const start = parent ? parent.path : "";
    const step = label === "(settings)" ? "" : (start && label[0] !== "[" ? "." : "") + label;
    const path = (start + step).slice(-1000);
    const isBad = Boolean(stats && (stats.nan || stats.inf || stats.damage));
    const row = { depth, label, role, text, note, bytes, stats, parent, path, isBad };
    Object.assign(row, { children: [], badCount: Number(isBad), open: false });
    parent?.children.push(row);
    return (above[depth] = row);
  });
  for (const row of rows.slice(1).reverse()) row.parent.badCount += row.badCount;
  return rows;
}

// Opens the way to the first arrays, so that the first screen has statistics.
function openFirstLevels() {
  let shown = 0;
  for (const row of rows) {
    const isReached = !row.parent || (row.parent.open && row.bytes !== null);
    if (!isReached || (shown > FIRST_ROWS && row.parent)) continue;
    row.open = true;
    shown += row.parent ? row.children.length : 0;
  }
  for (const row of rows.filter((row) => row.isBad).slice(0, 5)) reveal(row);
}

function reveal(row) {
  for (let above = row.parent; above; above = above.parent) above.open = true;
}

function drawHeading() {
  document.title = byId("title").textContent = data.title;
  const [sizes, ...facts] = data.facts;
  for (const fact of [`contents${sizes.slice(data.title.length)}`, ...facts]) {
    const colon = fact.indexOf(": ");
    add(byId("facts"), "dt", fact.slice(0, colon));
    add(byId("facts"), "dd", fact.slice(colon + 2));
  }
  const phrases = { nan: "NaN in", inf: "inf in", damage: "damage in" };
  const problems = Object.entries(phrases).flatMap(([key, phrase]) => {
    const count = rows.filter((row) => row.stats?.[key]).length;
    return count ? [`${phrase} ${counted(count, "array")}`] : [];
  });
  byId("health").className = problems.length ? "bad" : "";
  byId("health").textContent = problems.length
    ? `Found ${problems.join(", ")}.`
    : `No NaN or inf in any array${data.has_checksums ? ", and all of them match their checksums" : ""}.`;
  byId("dtypes").textContent = data.dtypes.map(([name, n]) => `${name}: ${size(n)}.`).join(" ");
  const lists = data.names.map(([advice, names]) => [`Names that ${advice}`, names]);
  lists.push(["Fingerprints of the author's own code", data.fingerprints]);
  for (const [title, names] of lists.filter(([, names]) => names.length)) {
    add(byId("names"), "h2", title);
    const list = add(byId("names"), "ul");
    for (const name of names) add(list, "li", name);
  }
  for (const [module, text] of data.source) {
    add(byId("source"), "h2", `Source of ${module}`);
    add(byId("source"), "pre", text);
  }
}

function drawPicture(top) {
  const picture = byId("picture");
  picture.replaceChildren();
  if (!top.bytes) return add(picture, "p", "There are no array bytes.", "hint");
  const queue = [{ row: top, left: 0, level: 0, hue: null }];
  let levels = 0, colours = 0;
  for (const { row, left, level, hue } of queue) {
    const share = row.bytes / top.bytes, name = row.label || row.text;
    const block = add(picture, "button", share > 0.03 ? `${name} \u00b7 ${size(row.bytes)}` : "");
    block.className = row.badCount ? "bad" : "";
    block.title = `${row.path || "the root"}\n${row.text}\n${size(row.bytes)}, ` +
      `${((100 * row.bytes) / rows[0].bytes).toFixed(1)}%`;
    block.style.left = `${100 * left}%`;
    block.style.width = `${100 * share}%`;
    block.style.top = `${level * BLOCK_HEIGHT}px`;
    block.style.setProperty("--hue", hue ?? HUES[0]);
    if (hue === null) block.style.setProperty("--tint", "12%");
    block.onclick = () => zoom(row === top ? top.parent ?? top : row);
    levels = level + 1;
    let start = left;
    for (const child of levels < PICTURE_LEVELS ? row.children : []) {
      // Colours start where the bytes first divide.
      const divides = hue === null && child.bytes < 0.9 * top.bytes;
      if (child.bytes / top.bytes > 0.002) {
        const own = divides ? HUES[colours++ % HUES.length] : hue;
        queue.push({ row: child, left: start, level: levels, hue: own });
      }
      start += child.bytes / top.bytes;
    }
  }
  picture.style.height = `${levels * BLOCK_HEIGHT}px`;
}

function zoom(row) {
  drawPicture(row);
  reveal(row);
  drawTree();
}

function drawHistogram(cell, { bins, first, exponent }) {
  const make = (parent, tag) =>
    parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  const svg = make(cell, "svg"), most = Math.max(...bins);
  const width = Math.max(bins.length, 16), margin = (width - bins.length) / 2;
  svg.setAttribute("viewBox", `${-margin} 0 ${width} 20`);
  svg.setAttribute("preserveAspectRatio", "none");
  // A bin that holds anything stays visible: outliers are what one looks for.
  const bars = bins.map((n, i) => (n ? `M${i} 20v${-Math.max((20 * n) / most, 1)}h1V20z` : ""));
  make(svg, "path").setAttribute("d", bars.join(""));
  const edge = (i) => ((first + i) * 2 ** exponent).toPrecision(4);
  make(svg, "title").textContent =
    `${counted(bins.length, "bin")} from ${edge(0)} to ${edge(bins.length)}; the fullest holds ${most}`;
}

function drawRow(row, isOpen) {
  const line = add(byId("tree"), "tr", "", row.isBad ? "bad" : ""), stats = row.stats ?? {};
  const name = add(line, "td"), label = row.label || "(root)";
  name.title = row.path;
  name.style.paddingLeft = `${8 + 16 * Math.min(row.depth, 24)}px`;
  if (row.children.length) {
    const toggle = add(name, "button", label, "toggle");
    toggle.setAttribute("aria-expanded", isOpen);
    toggle.onclick = () => {
      row[isFiltered() ? "openInSearch" : "open"] = !isOpen;
      drawTree();
      row.toggle.focus();
    };
    row.toggle = toggle;
  } else add(name, "span", label, "leaf");
  const what = add(line, "td");
  add(what, "span", row.text, row.role);
  if (row.note) add(what, "span", row.note, "note");
  if (stats.nan) add(what, "span", `${stats.nan.toLocaleString("en")} NaN`, "flag");
  if (stats.inf) add(what, "span", `${stats.inf.toLocaleString("en")} inf`, "flag");
  if (stats.damage) add(what, "span", "damaged", "flag").title = stats.damage;
  if (row.badCount && !row.isBad && !isOpen) add(what, "span", `${row.badCount} flagged`, "flag");
  add(line, "td", row.bytes === null ? "" : size(row.bytes), "number");
  for (const number of stats.numbers ?? ["", "", "", ""]) add(line, "td", number, "number");
  const zeros = (100 * stats.zeros) / (stats.count + stats.nan + stats.inf);
  add(line, "td", stats.count ? `${zeros.toFixed(1)}%` : "", "number");
  const cell = add(line, "td");
  if (stats.bins) drawHistogram(cell, stats);
}

const searchWords = () => byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
const isFiltered = () => searchWords().length > 0 || byId("flagged").checked;

function search() {
  const words = searchWords(), onlyBad = byId("flagged").checked;
  let count = 0;
  for (const row of rows) {
    const text = `${row.path} ${row.text} ${row.note}`.toLowerCase();
    row.matches = (row.isBad || !onlyBad) && words.every((word) => text.includes(word));
    row.withinMatch = row.matches || Boolean(row.parent?.withinMatch);
    row.openInSearch = row.leadsToMatch = false;
    count += row.matches;
  }
  for (const row of rows.slice(1).reverse()) {
    if (row.matches || row.leadsToMatch) row.parent.openInSearch = row.parent.leadsToMatch = true;
  }
  byId("matches").textContent = isFiltered() ? `${count.toLocaleString("en")} found` : "";
  limit = PAGE_ROWS;
  drawTree();
}

function drawTree() {
  const filtered = isFiltered(), opens = (row) => (filtered ? row.openInSearch : row.open);
  const visible = rows.filter((row) => {
    const isReached = !row.parent || (row.parent.visible && opens(row.parent));
    return (row.visible = isReached && (!filtered || row.withinMatch || row.leadsToMatch));
  });
  byId("tree").replaceChildren();
  for (const row of visible.slice(0, limit)) drawRow(row, opens(row));
  byId("more").hidden = visible.length <= limit;
  byId("more").textContent = `Show more (${counted(visible.length - limit, "row")} left)`;
}

function openAll(open) {
  for (const row of rows) row.open = row.openInSearch = open || !row.depth;
  drawTree();
}

const rows = link(data.rows);
let limit = PAGE_ROWS;
byId("search").oninput = byId("flagged").onchange = search;
byId("expand").onclick = () => openAll(true);
byId("collapse").onclick = () => openAll(false);
byId("more").onclick = () => {
  limit *= 2;
  drawTree();
};
openFirstLevels();
drawHeading();
drawPicture(rows[0]);
search();
