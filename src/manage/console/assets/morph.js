// Changes a page into its newer version, touching only what differs.
//
// Elements stay the same elements, so they keep their focus, their scroll position and what was typed into them.

/**
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  if (node instanceof HTMLOptionElement) return `OPTION ${node.value}`;
  const key = node instanceof Element ? (node.getAttribute("id") ?? node.getAttribute("data-key") ?? "") : "";
  return `${node.nodeName} ${key}`;
}

/**
 * Whether someone is working in `node`.
 * @param {Node} node
 * @returns {boolean}
 */
function isInUse(node) {
  return node.contains(document.activeElement) || (node instanceof HTMLOptionElement && node.selected);
}

/**
 * @param {Element} element
 * @returns {element is HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement}
 */
function isField(element) {
  return element.matches("input:not([type=file], [type=checkbox], [type=radio]), select, textarea");
}

/**
 * The value that the broker gave a field.
 * @param {Element} element
 * @returns {string}
 */
function defaultOf(element) {
  if (!isField(element)) return "";
  if (!(element instanceof HTMLSelectElement)) return element.defaultValue;
  return ([...element.options].find((option) => option.defaultSelected) ?? element.options[0])?.value ?? "";
}

/** The attributes that belong to the user and to the scripts, not to the broker. */
const LOCAL = new Set(["open", "disabled", "aria-busy"]);

/**
 * @param {Element} old
 * @param {Element} fresh
 * @returns {void}
 */
function morphAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!LOCAL.has(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!LOCAL.has(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

/**
 * Pairs each child of `fresh` with the child of `old` that it replaces, and removes the rest.
 * @param {Element} old
 * @param {Element} fresh
 * @param {boolean} isUnasked
 * @returns {[ChildNode | undefined, ChildNode][]}
 */
function pairChildren(old, fresh, isUnasked) {
  const unused = Map.groupBy(old.childNodes, keyOf);
  /** @type {[ChildNode | undefined, ChildNode][]} */
  const pairs = Array.from(fresh.childNodes, (child) => [unused.get(keyOf(child))?.shift(), child]);
  for (const node of [...unused.values()].flat()) {
    if (isUnasked && node instanceof Element && isInUse(node)) node.setAttribute("data-gone", "");
    else node.remove();
  }
  return pairs;
}

/**
 * Puts `nodes` in order. Moving an element would blur it, so the others move around the one in use.
 * @param {Element} parent
 * @param {ChildNode[]} nodes
 * @returns {void}
 */
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    while (next instanceof Element && next.hasAttribute("data-gone")) next = next.nextSibling;
    if (node === next || isInUse(node)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Element} old
 * @param {Element} fresh
 * @param {boolean} isUnasked The user did not ask for it, so whatever they are using stays, even if it is gone.
 * @param {boolean} isPartial The broker left out the parts marked `data-still`.
 * @returns {void}
 */
export function morph(old, fresh, isUnasked, isPartial) {
  if (old.hasAttribute("data-still") && isPartial) return;
  const [before, chosen] = [defaultOf(old), old instanceof HTMLSelectElement ? old.value : ""];
  morphAttributes(old, fresh);
  if (old instanceof HTMLTemplateElement && fresh instanceof HTMLTemplateElement) {
    old.content.replaceChildren(fresh.content);
    return;
  }
  const nodes = pairChildren(old, fresh, isUnasked).map(([kept, child]) => {
    if (kept instanceof Element && child instanceof Element) morph(kept, child, isUnasked, isPartial);
    else if (kept && kept.nodeValue !== child.nodeValue) kept.nodeValue = child.nodeValue;
    return kept ?? child;
  });
  arrange(old, nodes);
  if (!isField(old)) return;
  // A field follows a new address, as after a click on a link. It never follows a poll.
  if (!isUnasked && defaultOf(old) !== before && old !== document.activeElement) old.value = defaultOf(old);
  else if (
    old instanceof HTMLSelectElement &&
    old.value !== chosen &&
    [...old.options].some(({ value }) => value === chosen)
  )
    old.value = chosen;
}
