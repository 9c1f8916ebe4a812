// Makes a part of the page like a fresh copy of it, and touches only what differs. So a selection,
// a scroll, the focus and what is typed all stay. An element never takes the place of one with
// another id or data-key, so a button never turns into that of another task.

// `held` are the tables and buttons that the reader is using. They and their rows stay, even when gone.
export function morph(old, fresh, held) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.matches("[data-own], [data-sending] [name=once], [data-unsure] [name=once]")) {
    copyAttributes(old, fresh, held);
    if (old.tagName === "TBODY" && held.has(old.parentNode)) holdRows(old, fresh, held);
    else if (old.tagName !== "OUTPUT") morphChildren(old, fresh, held);
  }
}

export function markGone(element) {
  element.classList.add("gone");
  for (const control of element.querySelectorAll("button, input")) {
    Object.assign(control, { disabled: true, checked: false });
  }
}

function copyAttributes(old, fresh, held) {
  const isOurs = (name) => ["open", "data-sending", "data-unsure"].includes(name) || (name === "hidden" && held.has(old));
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !isOurs(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isOurs(name)) old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh, held) {
  const unused = byKey(old.childNodes);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(keyOf(node))?.shift(), node]);
  const staying = new Set();
  for (const node of [...unused.values()].flat()) {
    if ([...held].some((one) => node.contains(one))) staying.add(node);
    else node.remove();
  }
  staying.forEach(markGone);
  let next = old.firstChild;
  for (const [own, node] of pairs) {
    while (staying.has(next)) next = next.nextSibling;
    if (own) morph(own, node, held);
    if (own && own === next) next = next.nextSibling;
    else old.insertBefore(own ?? node, next);
  }
}

function holdRows(old, fresh, held) {
  const rows = byKey(fresh.children);
  let room = fresh.children.length - old.children.length;
  for (const row of old.children) {
    const same = rows.get(keyOf(row))?.shift();
    if (same) morph(row, same, held);
    else markGone(row);
  }
  for (const row of [...rows.values()].flat()) if (room-- > 0) old.append(row);
}

function byKey(nodes) {
  const found = new Map();
  for (const node of nodes) found.get(keyOf(node))?.push(node) ?? found.set(keyOf(node), [node]);
  return found;
}

// Text goes with the element that follows it. Otherwise elements would be moved past text when one
// before them goes, and lose their focus and their scroll.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return `before ${node.nextElementSibling && keyOf(node.nextElementSibling)}`;
  const key = ["data-key", "id", "name"].map((name) => node.getAttribute(name)).find((one) => one !== null);
  return `${node.nodeName} ${key ?? ""}`;
}
