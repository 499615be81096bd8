import { must } from "./errors.mjs";
import { isMapping, nodeOf } from "./node-values.mjs";

export function checkCycles(nodes, values) {
  const cyclic = onCycles(values, () => true);
  if (cyclic.size === 0) return;
  for (const index of cyclic) must(mayLieOnCycle(nodes[index]), "Y2", `node ${index} may not lie on a cycle`);
  const immutable = onCycles(values, (index) => cyclic.has(index) && !isMutable(nodes[index], nodes));
  must(immutable.size === 0, "Y1", "a cycle has no mutable node");
}

const isFillable = (node) => node?.kind === "list" || node?.kind === "set" || isMapping(node);

export function isMutable(node, nodes) {
  if (node.kind === "object") return node.base === undefined || isFillable(nodeOf(node.base, nodes));
  return isFillable(node) || node.kind === "lambda" || node.kind === "closure";
}

const CYCLIC_CODECS = ["partial", "method", "jit", "method_getter", "lru_cache", "jaxtyped", "nnx_jit", "weak", "member", "partial_subclass"];

function mayLieOnCycle({ kind, codec }) {
  if (kind === "codec") return CYCLIC_CODECS.includes(codec);
  return !["frozenset", "pytree", "custom"].includes(kind);
}

/**
 * The nodes that lie on a cycle of `included` nodes, by Tarjan's strongly connected components.
 * It does not recurse: Z7 bounds the depth of the walk from the root, and not that of other walks.
 */
function onCycles(values, included) {
  const DONE = 2 ** 31 - 1;
  const cyclic = new Set();
  const low = new Int32Array(values.length); // 0 until a node is met
  const pending = [];
  const frames = [];
  const enter = (index) => {
    low[index] = pending.push(index);
    frames.push({ index, rank: pending.length, next: 0 });
  };

  for (let start = 0; start < values.length; start++) {
    if (!low[start] && included(start)) enter(start);
    while (frames.length) {
      const frame = frames.at(-1);
      const { index, rank } = frame;
      if (frame.next < values[index].length) {
        const child = values[index][frame.next]?.node;
        if (child !== undefined && included(child)) {
          if (!low[child]) {
            enter(child);
            continue; // This value is taken again once the child is left.
          }
          if (child === index) cyclic.add(index);
          low[index] = Math.min(low[index], low[child]);
        }
        frame.next++;
        continue;
      }
      frames.pop();
      if (low[index] < rank) continue;
      const component = pending.splice(rank - 1);
      for (const member of component) {
        low[member] = DONE;
        if (component.length > 1) cyclic.add(member);
      }
    }
  }
  return cyclic;
}
