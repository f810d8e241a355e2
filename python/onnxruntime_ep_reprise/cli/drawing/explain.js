"use strict";
// Names are the user's text: they reach the page only through textContent.
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const {boxes, layers, metrics} = data;
const svg = byId("graph");

const LEAST_READABLE_SCALE = 0.4;
const LARGEST_SCALE = 3;
const CHARACTERS_IN_A_LINE = 39;
const LIST_LENGTH = 50;
const INPUTS_SHOWN = 4;
const MARGIN = 48;

function add(parent, tag, attributes = {}, text = "") {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return parent.appendChild(child);
}

// What a box says.

const ofKind = kind => boxes.filter(box => box.kind === kind);
const timed = boxes.filter(box => box.ms > 0).sort((a, b) => b.ms - a.ms);
const totalMs = timed.reduce((sum, box) => sum + box.ms, 0);
const milliseconds = ms => `${Number(ms.toPrecision(3))} ms`;
const share = ms => `${(100 * ms / totalMs).toFixed(1)}%`;
const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;
const nodeText = node => `${node.op} ${node.name}`.trim();
const nameOf = box => box.name ?? box.nodes[0]?.name ?? "";
const hasFailed = box => box.nodes.some(node => node.name === data.failed_node);

function title(box) {
  if (box.kind === "group") {
    const kernels = new Set(box.dispatches.map(dispatch => dispatch.kernel));
    return `#${box.dispatches[0].number} ${[...kernels].join(", ")}`;
  }
  return {cpu: "CPU", idle: "no dispatch"}[box.kind] ?? box.kind;
}

// The end of a name tells nodes apart better than its start.
function shortened(start, end, length = CHARACTERS_IN_A_LINE) {
  const room = Math.max(length - start.length - 1, 2);
  const letters = [...end];
  const rest = letters.length > room ? `…${letters.slice(1 - room).join("")}` : end;
  return `${start} ${rest}`.trim();
}

function bodyLines(box) {
  const lines = box.nodes.slice(0, box.lines).map(node => shortened(node.op, node.name));
  if (box.nodes.length > box.lines)
    lines[box.lines - 1] = `and ${box.nodes.length - box.lines + 1} more`;
  if (box.kind === "cpu") {
    const reason = box.reason ?? "";
    const fits = reason.length <= CHARACTERS_IN_A_LINE;
    lines.push(fits ? reason : `${reason.slice(0, CHARACTERS_IN_A_LINE - 1)}…`);
  }
  return lines;
}

// The drawing.

function bend(fromX, fromY, toX, toY) {
  const middle = (fromY + toY) / 2;
  return `C${fromX},${middle} ${toX},${middle} ${toX},${toY}`;
}

// Down the source's lane as far as the last of the targets, with a branch to each.
function edgePath(source, targets) {
  const exits = [[source.x, layers[source.layer][1]]];
  let path = `M${source.x},${source.y + source.height}V${exits[0][1]}`;
  const last = targets.reduce((layer, target) => Math.max(layer, target.layer), 0);
  for (const x of source.lane.slice(0, Math.max(last - source.layer - 1, 0))) {
    const [top, bottom] = layers[source.layer + exits.length];
    path += `${bend(...exits.at(-1), x, top)}V${bottom}`;
    exits.push([x, bottom]);
  }
  for (const target of targets) {
    const exit = exits[target.layer - source.layer - 1] ?? exits[0];
    path += `M${exit}${bend(...exit, target.x, target.y)}m-4,-6l4,6l4,-6`;
  }
  return path;
}

function drawGraph() {
  for (const box of boxes) {
    Object.assign(box, {sources: [], targets: []});
    Object.assign(box, {left: box.x - metrics.width / 2, y: layers[box.layer][0]});
  }
  for (const [source, target] of data.edges) {
    boxes[source].targets.push(boxes[target]);
    boxes[target].sources.push(boxes[source]);
  }
  boxes.forEach((box, number) => {
    if (box.targets.length) add(byId("edges"), "path", {d: edgePath(box, box.targets)});
    box.rect = add(byId("boxes"), "rect", {
      class: box.kind, "data-box": number,
      x: box.left, y: box.y, width: metrics.width, height: box.height,
      style: `--heat: ${box.ms > 0 ? 100 * box.ms / timed[0].ms : 0}%`,
    });
    box.rect.classList.toggle("failed", hasFailed(box));
  });
}

function drawLabel(box) {
  // An inner svg clips the text to its box.
  const frame = {x: box.left, y: box.y, width: metrics.width - 4, height: box.height};
  const label = add(byId("labels"), "svg", frame);
  add(label, "text", {class: "title", x: 10, y: 18}, shortened(title(box), box.name ?? ""));
  if (box.ms > 0)
    add(label, "text", {class: "time", x: metrics.width - 10, y: 18}, milliseconds(box.ms));
  bodyLines(box).forEach((line, number) => {
    add(label, "text", {x: 10, y: metrics.head + (number + 0.6) * metrics.line}, line);
  });
  return label;
}

// Moving and zooming. A point p of the graph is drawn at p * scale + (x, y).

const view = {x: 0, y: 0, scale: 1};
const labels = new Map();

// Only the boxes in sight have text, which is what keeps a large graph quick.
function show(change) {
  const {x, y, scale} = Object.assign(view, change);
  const [width, height] = [svg.clientWidth, svg.clientHeight];
  byId("view").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  for (const box of boxes) {
    const wanted = scale >= LEAST_READABLE_SCALE &&
        (box.left + metrics.width) * scale + x > 0 && box.left * scale + x < width &&
        (box.y + box.height) * scale + y > 0 && box.y * scale + y < height;
    if (wanted && !labels.has(box)) labels.set(box, drawLabel(box));
    if (!wanted && labels.has(box)) {
      labels.get(box).remove();
      labels.delete(box);
    }
  }
}

function wholeView() {
  const left = boxes.reduce((least, box) => Math.min(least, box.x), 0) - metrics.width / 2;
  const right = boxes.reduce((most, box) => Math.max(most, box.x), 0) + metrics.width / 2;
  const bottom = layers.at(-1)?.[1] ?? 1;
  const room = size => Math.max(size - 2 * MARGIN, 1);
  const scale = Math.min(room(svg.clientWidth) / (right - left), room(svg.clientHeight) / bottom, 1);
  return {scale, x: (svg.clientWidth - (left + right) * scale) / 2, y: MARGIN};
}

function zoom(factor, x = svg.clientWidth / 2, y = svg.clientHeight / 2) {
  const scale = Math.min(Math.max(view.scale * factor, wholeView().scale / 2), LARGEST_SCALE);
  const ratio = scale / view.scale;
  show({scale, x: x - (x - view.x) * ratio, y: y - (y - view.y) * ratio});
}

const move = (x, y) => show({x: view.x + x, y: view.y + y});

function centre(box, y = svg.clientHeight / 2 - box.height / 2) {
  const scale = view.scale < LEAST_READABLE_SCALE ? 1 : view.scale;
  show({scale, x: svg.clientWidth / 2 - box.x * scale, y: y - box.y * scale});
}

function listenToGraph() {
  svg.addEventListener("wheel", event => {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const corner = svg.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) {
      const step = Math.min(Math.max(event.deltaY * unit, -30), 30);
      zoom(1.01 ** -step, event.clientX - corner.left, event.clientY - corner.top);
    } else {
      move(-event.deltaX * unit, -event.deltaY * unit);
    }
  }, {passive: false});

  let drag = null;
  svg.onpointerdown = event => {
    drag = {x: event.clientX, y: event.clientY, distance: 0, box: boxes[event.target.dataset.box]};
    svg.setPointerCapture(event.pointerId);
  };
  svg.onpointermove = event => {
    if (!drag) return;
    const [x, y] = [event.clientX - drag.x, event.clientY - drag.y];
    Object.assign(drag, {x: event.clientX, y: event.clientY});
    drag.distance += Math.hypot(x, y);
    move(x, y);
  };
  svg.onpointerup = () => {
    if (drag?.distance < 4) choose(drag.box);
  };
  svg.onlostpointercapture = () => { drag = null; };
  svg.onkeydown = event => {
    const steps = {ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80]};
    if (event.key in steps) move(...steps[event.key]);
  };
  byId("zoom-in").onclick = () => zoom(1.5);
  byId("zoom-out").onclick = () => zoom(1 / 1.5);
  byId("zoom-all").onclick = () => show(wholeView());
  addEventListener("resize", () => show({}));
}

// The panel.

function visit(box) {
  choose(box);
  centre(box);
}

// A long list grows on demand.
function addList(parent, id, heading, items, addItem, length = LIST_LENGTH) {
  if (!items.length) return;
  const section = add(parent, "section", {id});
  add(section, "h2", {}, heading);
  const extend = (from, to) => {
    for (const item of items.slice(from, to)) addItem(section, item);
    if (to >= items.length) return;
    const more = add(section, "button", {class: "more"}, `${items.length - to} more…`);
    more.onclick = () => {
      more.remove();
      extend(to, 4 * to);
    };
  };
  extend(0, length);
}

function addLink(parent, box, text = `${title(box)} ${nameOf(box)}`) {
  add(parent, "button", {title: text}, text).onclick = () => visit(box);
}

function addDispatch(parent, dispatch) {
  add(parent, "h3", {}, `#${dispatch.number} ${dispatch.kernel} ${dispatch.variant}`);
  add(parent, "p", {}, dispatch.shapes);
  const work = `${dispatch.flops.toLocaleString("en")} FLOP, ${dispatch.bytes.toLocaleString("en")} bytes`;
  add(parent, "p", {}, work);
  if (!dispatch.shader) return;
  const details = add(parent, "details");
  add(details, "summary", {}, "Shader");
  add(details, "pre", {}, dispatch.shader);
}

function addNode(parent, node) {
  add(parent, "h3", {}, nodeText(node));
  for (const value of node.reads.slice(0, LIST_LENGTH)) add(parent, "p", {}, `reads ${value}`);
  for (const value of node.makes.slice(0, LIST_LENGTH)) add(parent, "p", {}, `makes ${value}`);
}

function summary(box) {
  if (box.kind === "cpu") return `It runs on the CPU: ${box.reason}`;
  if (box.kind !== "idle") return box.type;
  return data.error ? "No dispatch was compiled for it before the failure." :
      "It needs no dispatch of its own: a view, arithmetic on sizes, control flow, or not reached.";
}

let chosen = null;
function choose(box) {
  chosen?.rect.classList.remove("chosen");
  chosen = box;
  const detail = byId("detail");
  detail.replaceChildren();
  detail.hidden = !box;
  const paths = box ? box.sources.map(source => edgePath(source, [box])) : [];
  if (box?.targets.length) paths.push(edgePath(box, box.targets));
  byId("chosen-edges").setAttribute("d", paths.join(""));
  if (!box) return;

  box.rect.classList.add("chosen");
  add(detail, "h2", {}, `${title(box)} ${nameOf(box)}`);
  if (hasFailed(box)) add(detail, "p", {class: "error"}, data.error);
  if (box.ms > 0) add(detail, "p", {id: "time"}, `${milliseconds(box.ms)}, ${share(box.ms)} of all`);
  if (summary(box)) add(detail, "p", {id: "summary"}, summary(box));
  const quoted = box.nodes.map(node => `'${node.name}'`);
  const notes = data.notes.filter(note => quoted.some(name => note.includes(name)));
  addList(detail, "notes", "Not fused", notes, (parent, note) => add(parent, "p", {}, note));
  addList(detail, "dispatches", "Dispatches", box.dispatches ?? [], addDispatch);
  addList(detail, "sources", "Reads from", box.sources, addLink);
  addList(detail, "targets", "Is read by", box.targets, addLink);
  addList(detail, "nodes", counted(box.nodes.length, "node"), box.nodes, addNode);
  detail.scrollTop = 0;
}

function showOverview(lists) {
  const onCpu = ofKind("cpu");
  addList(lists, "on-cpu", `On the CPU: ${onCpu.length}`, onCpu,
      (parent, box) => addLink(parent, box, `${nodeText(box.nodes[0])}: ${box.reason}`), 8);
  addList(lists, "slowest", "Slowest", timed, (parent, box) => {
    addLink(parent, box, `${milliseconds(box.ms)} · ${title(box)} ${nameOf(box)}`);
  }, 12);
}

function matchIn(box, query) {
  const has = text => text.toLowerCase().includes(query);
  const node = box.nodes.find(each => each.name.toLowerCase() === query) ??
      box.nodes.find(each => has(nodeText(each)) || each.makes.some(has));
  if (!node && !has(`${title(box)} ${box.name ?? ""} ${box.reason ?? ""}`)) return null;
  const name = node?.name ?? nameOf(box);
  return {box, text: `${title(box)} ${name}`, exact: name.toLowerCase() === query};
}

function listenToSearch() {
  const input = byId("search"), lists = byId("lists");
  let matches = [], next = 0;
  input.oninput = () => {
    const query = input.value.trim().toLowerCase();
    for (const {box} of matches) box.rect.classList.remove("found");
    matches = query ? boxes.map(box => matchIn(box, query)).filter(Boolean) : [];
    matches.sort((a, b) => b.exact - a.exact);
    next = 0;
    for (const {box} of matches) box.rect.classList.add("found");
    lists.replaceChildren();
    if (!query) showOverview(lists);
    else if (!matches.length) add(lists, "p", {}, "Nothing matches.");
    addList(lists, "matches", counted(matches.length, "match", "matches"), matches,
        (parent, {box, text}) => addLink(parent, box, text));
  };
  input.onkeydown = event => {
    if (event.key === "Enter" && matches.length) visit(matches[next++ % matches.length].box);
  };
  input.oninput();
}

function showHeader() {
  const nodes = new Set(boxes.flatMap(box => box.nodes.map(node => node.name)));
  const dispatches = ofKind("group").reduce((sum, box) => sum + box.dispatches.length, 0);
  const inputs = data.inputs.map(each => `${each.name}: ${each.type} [${each.shape.join(", ")}]`);
  document.title = `${data.model} - Reprise explain`;
  byId("model").textContent = data.model;
  byId("error").textContent = data.error ?? "";
  byId("facts").textContent = [
    data.device?.name,
    `${counted(nodes.size, "node")}, ${ofKind("cpu").length} on the CPU`,
    counted(dispatches, "dispatch", "dispatches"),
    totalMs && `${milliseconds(totalMs)} in all`,
    ...inputs.slice(0, INPUTS_SHOWN),
    inputs.length > INPUTS_SHOWN && counted(inputs.length - INPUTS_SHOWN, "more input"),
  ].filter(Boolean).join(" · ");
}

showHeader();
drawGraph();
listenToGraph();
listenToSearch();
show(wholeView());
if (view.scale < LEAST_READABLE_SCALE) centre(boxes.find(box => box.layer === 0), MARGIN);
if (boxes.some(hasFailed)) visit(boxes.find(hasFailed));
