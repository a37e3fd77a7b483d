// Makes elements, and updates the page in place. Text only ever goes in as text, never as markup.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = ["svg", "rect", "line", "title"];

// `tag` may have classes, as in "p.quiet". Children that are null, false or "" are left out.
export function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG_TAGS.includes(name) ? document.createElementNS(SVG, name) : document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (isShown(value)) element.setAttribute(key, value === true ? "" : value);
    }
  }
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => Boolean(value) || value === 0;

// Changes only what differs, so that the reader's selection, focus and scroll position stay.
export function show(target, ...children) {
  patchChildren(target, el("div", ...children));
}

function patchChildren(old, fresh) {
  const [existing, wanted] = [byKey(old), byKey(fresh)];
  // Removing first spares the others a move, which would cost them their focus and selection.
  for (const [key, node] of existing) if (!wanted.has(key)) node.remove();
  let next = old.firstChild;
  for (const [key, node] of wanted) {
    const kept = existing.get(key);
    if (kept) patch(kept, node);
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patchChildren(old, fresh);
}

// A child is known by its tag and `data-key`, and by its place among those that share them.
function byKey(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${kind} ${seen.get(kind)}`, node];
  }));
}
