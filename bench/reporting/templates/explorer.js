const PAGE_SIZE = 24;
const MOST_WORDS = 15;
const byId = (id) => document.getElementById(id);
const choices = Object.fromEntries(["a", "b", "metric", "order", "only", "words", "within"].map((id) => [id, byId(id)]));

// Text only ever goes in as text nodes, since captions and labels are the users' own.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// ---- Loading. Each data file calls `receive` with its name.

const files = new Map();
const waiting = new Map();

function receive(name, data) {
  waiting.get(name)(data);
}

function load(name, prepare) {
  if (!files.has(name)) {
    const arrived = new Promise((resolve, reject) => {
      waiting.set(name, resolve);
      // A file that is whole has called `receive` by the time that it has loaded.
      const fail = () => reject(new Error(`${name}.js is missing or damaged. Run bench report again.`));
      document.head.append(element("script", { src: `${name}.js`, onerror: fail, onload: fail }));
    });
    files.set(name, arrived.then(prepare));
    arrived.catch(() => files.delete(name)); // so that it is tried again
  }
  return files.get(name);
}

const wordsOf = (text) => text.toLowerCase().match(/[\p{L}\p{M}\p{N}]+(?:-[\p{L}\p{M}\p{N}]+)*/gu) ?? [];

function tally(items) {
  const counts = new Map();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return counts;
}

async function prepareSystem({ deflated }) {
  const bytes = Uint8Array.from(atob(deflated), (character) => character.charCodeAt(0));
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  for (const [metric, values] of Object.entries(data.scores)) data.scores[metric] = values.map((value) => value ?? NaN);
  const words = data.captions.map(wordsOf);
  const plain = words.map((each) => each.join(" "));
  return {
    ...data,
    words,
    plain,
    uses: tally(plain),
    captionsWith: tally(words.flatMap((each) => [...new Set(each)])),
    badEndings: new Set(data.badEndings),
    copies: data.copies && new Set(data.copies),
  };
}

function prepareImages(data) {
  return { ...data, words: data.references.map((texts) => wordsOf(texts.join(" "))) };
}

// ---- Choosing the two systems.

const chosen = (select) => select.selectedOptions[0];
const optionOf = (select, id) => [...select.options].find((option) => option.value === id);

// Give `other` a system that compares with `kept`: its control row, or else any other.
function matchTo(kept, other) {
  const own = chosen(kept);
  const fitting = [...other.options].filter((option) => option.dataset.images === own.dataset.images);
  const control = fitting.find((option) => option.value === own.dataset.control);
  other.value = (control ?? fitting.find((option) => option.dataset.file !== own.dataset.file) ?? own).value;
}

const areComparable = () => chosen(choices.a).dataset.images === chosen(choices.b).dataset.images;

// Set the controls as the address says. Return what only the loaded data can settle.
function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const first = [...choices.b.options].find((option) => option.dataset.control) ?? choices.b.options[0];
  const [a, b] = ["a", "b"].map((side) => optionOf(choices[side], asked.get(side)));
  choices.b.value = (b ?? first).value;
  if (a) choices.a.value = a.value;
  const isApart = a && !areComparable();
  if (!a || isApart) matchTo(choices.b, choices.a);

  const unknown = ["a", "b"].map((side) => asked.get(side)).filter((name) => name && !optionOf(choices.a, name));
  const remarks = unknown.map((name) => `This report has no system “${name}”, so another is shown in its place.`);
  if (isApart && b) remarks.push(`“${a.value}” has other images or references than B, so another is shown in its place.`);
  remark(remarks.join(" "));

  for (const name of ["order", "only", "within"]) {
    choices[name].value = (optionOf(choices[name], asked.get(name)) ?? choices[name].options[0]).value;
  }
  choices.words.value = asked.get("words") ?? "";
  return { metric: asked.get("metric") ?? "CIDEr", page: Number.parseInt(asked.get("page")) || 1 };
}

function remark(text) {
  Object.assign(byId("unknown"), { textContent: text, hidden: !text });
}

let wasTyping = false;

// Each choice is a step of the history, so that Back undoes it. A word that is being typed is one.
function writeAddress(isNewStep, isTyping = false) {
  const values = Object.entries(choices).map(([name, control]) => [name, control.value]);
  const address = `#${new URLSearchParams([...values, ["page", start / PAGE_SIZE + 1]])}`;
  const isPushed = isNewStep && !(isTyping && wasTyping) && address !== location.hash;
  history[isPushed ? "pushState" : "replaceState"](null, "", address);
  wasTyping = isTyping;
}

// ---- Which images are shown, and in which order.

// An image's name without its folder, its suffix, or COCO's prefix and zeros.
const shortName = (name) => name.toLowerCase().replace(/^.*[/\\]|\.[a-z]{3,4}$/g, "").replace(/^(?:coco_[a-z]+\d{4}_)?0*(?=\d+$)/, "");

function placesToShow({ a, b, images }) {
  const either = (test) => (place) => test(a, place) || test(b, place);
  const isWanted = {
    all: () => true,
    different: (place) => a.plain[place] !== b.plain[place],
    bad: either((system, place) => system.badEndings.has(place)),
    repeated: either((system, place) => system.uses.get(system.plain[place]) > 1),
    hallucinated: either((system, place) => system.marks?.[place]),
    copied: either((system, place) => system.copies?.has(place)),
  }[choices.only.value];

  const typed = choices.words.value.trim();
  const sought = wordsOf(typed);
  const sources = { any: [a, b, images], captions: [a, b], a: [a], b: [b], references: [images] }[choices.within.value];
  const hasWords = (place) => sources.some((source) => sought.every((word) => source.words[place].includes(word)));
  const isNamed = (place) => [images.ids[place], images.files[place]].some((name) => name && shortName(name) === shortName(typed));
  const isFound = (place) => hasWords(place) || isNamed(place);
  const places = [...images.ids.keys()].filter((place) => isWanted(place) && isFound(place));

  const metric = choices.metric.value;
  const sign = a.lowerIsBetter.includes(metric) ? -1 : 1;
  const lead = (place) => sign * (b.scores[metric][place] - a.scores[metric][place]);
  const rank = {
    split: (place) => place,
    b: (place) => -lead(place),
    a: lead,
    low: (place) => sign * b.scores[metric][place],
  }[choices.order.value];
  const ranked = places.filter((place) => !Number.isNaN(rank(place)));
  const unranked = places.filter((place) => Number.isNaN(rank(place)));
  return [...ranked.sort((first, second) => rank(first) - rank(second)), ...unranked];
}

// ---- Drawing.

// A ratio can be undefined for one image.
const scoreText = (score) => (Number.isNaN(score) ? "undefined" : score.toFixed(1));

function captionLine(side, system, other, place) {
  const tags = [];
  const uses = system.uses.get(system.plain[place]);
  if (system.badEndings.has(place)) tags.push("bad ending");
  if (uses > 1) tags.push(`on ${uses.toLocaleString("en")} images`);
  if (system.copies?.has(place)) tags.push("a training caption");

  // Words that the other caption lacks stand out.
  const isOwn = (piece) => wordsOf(piece).some((word) => !other.words[place].includes(word));
  const marked = (text) => text.split(/(\s+)/).map((piece) => (isOwn(piece) ? element("mark", {}, piece) : piece));
  const caption = system.captions[place];
  const pieces = [];
  let done = 0;
  for (const [from, to] of system.marks?.[place] ?? []) {
    const properties = { className: "hallucinated", title: "Not among the image's objects" };
    pieces.push(...marked(caption.slice(done, from)), element("span", properties, caption.slice(from, to)));
    done = to;
  }
  pieces.push(...marked(caption.slice(done)));
  if (done) tags.push("hallucination");
  return element(
    "tr",
    { className: side.toLowerCase() },
    element("th", {}, side),
    element("td", {}, element("span", { className: "caption" }, ...pieces), ...tags.map((tag) => element("span", { className: "tag" }, tag))),
    element("td", { className: "score" }, scoreText(system.scores[choices.metric.value][place])),
  );
}

function card({ a, b, images }, place) {
  const metric = choices.metric.value;
  const change = b.scores[metric][place] - a.scores[metric][place];
  const id = images.ids[place];
  const heading = element(
    "p",
    { className: "quiet" },
    element("span", { className: "id" }, id),
    ` · B minus A in ${metric}: `,
    element("b", { className: "change" }, Math.abs(change) < 0.05 ? "0.0" : `${change > 0 ? "+" : ""}${scoreText(change)}`),
  );
  const captions = element("table", {}, captionLine("A", a, b, place), captionLine("B", b, a, place));
  const references = element("ul", { className: "quiet" }, ...images.references[place].map((text) => element("li", {}, text)));
  const photo = images.photos[place] ? [element("img", { src: `../${images.photos[place]}`, alt: `Image ${id}` })] : [];
  return element("article", {}, ...photo, element("div", {}, heading, captions, references));
}

function drawOverall({ a, b }, metrics) {
  const count = a.captions.length;
  const share = (part) => `${((100 * part) / count).toFixed(1)}%`;
  const figures = [
    ...metrics.map((metric) => [metric, (system) => system.totals[metric].toFixed(1)]),
    ["Words in a caption", (system) => (system.words.flat().length / count).toFixed(1)],
    ["Distinct words", (system) => system.captionsWith.size.toLocaleString("en")],
    ["Distinct captions", (system) => system.uses.size.toLocaleString("en")],
    ["Repeated captions", (system) => share(system.plain.filter((text) => system.uses.get(text) > 1).length)],
    ["Bad endings", (system) => share(system.badEndings.size)],
    ["Copies of training captions", (system) => (system.copies ? share(system.copies.size) : "unknown")],
  ];
  const line = ([name, of]) => element("tr", {}, element("th", { className: "head" }, name), element("td", {}, of(a)), element("td", {}, of(b)));
  byId("overall").tBodies[0].replaceChildren(...figures.map(line));
  byId("gained").replaceChildren(...wordButtons(a, b, "b"));
  byId("lost").replaceChildren(...wordButtons(b, a, "a"));
}

// Return a button for each of the words that `more` uses in the most further captions.
function wordButtons(fewer, more, side) {
  const gains = [...more.captionsWith].map(([word, count]) => [word, count - (fewer.captionsWith.get(word) ?? 0)]);
  const largest = gains.filter(([, gain]) => gain > 0).sort((first, second) => second[1] - first[1]);
  const buttons = largest.slice(0, MOST_WORDS).map(([word, gain]) => {
    const onclick = () => {
      choices.words.value = word;
      choices.within.value = side;
      update({ isNewStep: true });
    };
    return element("button", { type: "button", onclick }, `${word} `, element("small", {}, `${side === "b" ? "+" : "−"}${gain}`));
  });
  return buttons.length ? buttons : ["None."];
}

let shown = null; // the two systems, their images, and the places that pass the filters
let start = 0;

function drawPage() {
  const { places, images } = shown;
  const end = Math.min(places.length, start + PAGE_SIZE);
  const [found, all] = [places.length, images.ids.length].map((count) => count.toLocaleString("en"));
  const range = places.length ? ` Showing ${start + 1} to ${end}.` : "";
  byId("status").textContent = `${found} of ${all} ${images.split} images.${range}`;
  byId("list").replaceChildren(...places.slice(start, end).map((place) => card(shown, place)));
  byId("previous").disabled = start === 0;
  byId("next").disabled = end === places.length;
}

let latest = 0;

function showFailure(message) {
  shown = null;
  for (const part of [byId("list"), byId("overall").tBodies[0], byId("gained"), byId("lost")]) part.replaceChildren();
  byId("status").textContent = message;
  byId("previous").disabled = byId("next").disabled = true;
}

async function update({ metric: askedMetric, page = 1, isNewStep = false, isTyping = false }) {
  const turn = ++latest;
  if (isNewStep) remark("");
  for (const side of ["a", "b"]) byId(`${side}-table`).textContent = chosen(choices[side]).parentElement.label;
  const [first, second] = [chosen(choices.a).dataset, chosen(choices.b).dataset];
  let loaded;
  try {
    loaded = await Promise.all([load(first.file, prepareSystem), load(second.file, prepareSystem), load(first.images, prepareImages)]);
  } catch (error) {
    if (turn === latest) showFailure(error.message);
  }
  if (turn !== latest) return; // the reader has chosen again meanwhile
  byId("again").hidden = Boolean(loaded);
  if (!loaded) return;

  const [a, b, images] = loaded;
  const metrics = Object.keys(a.scores).filter((metric) => metric in b.scores);
  const metric = [askedMetric, choices.metric.value, "CIDEr"].find((name) => metrics.includes(name));
  // What neither system is known to have cannot be filtered by: it would look like none.
  optionOf(choices.only, "hallucinated").disabled = !a.marks && !b.marks;
  optionOf(choices.only, "copied").disabled = !a.copies && !b.copies;
  if (chosen(choices.only).disabled) choices.only.value = "all";
  choices.metric.replaceChildren(...metrics.map((name) => new Option(name, name, false, name === metric)));
  if (shown?.a !== a || shown?.b !== b) drawOverall({ a, b }, metrics);

  shown = { a, b, images, places: placesToShow({ a, b, images }) };
  const pages = Math.max(1, Math.ceil(shown.places.length / PAGE_SIZE));
  start = (Math.min(Math.max(page, 1), pages) - 1) * PAGE_SIZE;
  drawPage();
  if (byId("unknown").hidden) writeAddress(isNewStep, isTyping);
}

byId("choices").addEventListener("submit", (event) => event.preventDefault());
byId("choices").addEventListener("input", ({ target }) => {
  if (!areComparable()) matchTo(target, target === choices.a ? choices.b : choices.a);
  update({ isNewStep: true, isTyping: target === choices.words });
});
for (const [id, step] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]]) {
  byId(id).addEventListener("click", () => {
    start += step;
    drawPage();
    remark("");
    writeAddress(true);
    byId("status").scrollIntoView();
  });
}
byId("again").addEventListener("click", () => update({}));
byId("summary").open = !matchMedia("(max-width: 900px)").matches;
addEventListener("popstate", () => update(readAddress()));
update(readAddress());
