// What a node holds, in the order that Graph gives. These take nodes that have passed G1.

const NONE = Object.freeze([]);

/** The node that a value refers to, if it does. */
export const nodeOf = (value, nodes) => (value?.node === undefined ? undefined : nodes[value.node]);

export const isSequence = (node) => node?.kind === "list" || node?.kind === "tuple";
export const isSet = (node) => node?.kind === "set" || node?.kind === "frozenset";
export const isMapping = (node) => ["dict", "ordered_dict", "default_dict"].includes(node?.kind);
export const hasEntries = (node) => isMapping(node) || node.kind === "pytree";

export const firsts = (pairs = NONE) => pairs.map((pair) => pair[0]);
export const seconds = (pairs = NONE) => pairs.map((pair) => pair[1]);

/** The values that a loader has to hash. */
export const keysOf = (node) => (hasEntries(node) ? firsts(node.items) : isSet(node) ? node.items : NONE);

/** The values that have names, as pairs. No kind has all of these members, but this order suits each. */
export function fieldsOf({ fields = NONE, captures = NONE, cells = NONE, defaults = NONE, attributes = NONE, base }) {
  const pairs = [...fields, ...captures, ...cells, ...defaults, ...attributes];
  if (base !== undefined) pairs.push(["[base]", base]);
  return pairs;
}

export function valuesOf(node) {
  if (hasEntries(node)) {
    const extra = [node.factory, node.aux].filter((value) => value !== undefined);
    return [...firsts(node.items), ...seconds(node.items), ...extra];
  }
  return node.items ?? [...seconds(fieldsOf(node)), ...[node.state, node.subclass].filter((value) => value !== undefined)];
}
