import { byteSize, sum } from "./element-types.mjs";
import { must } from "./errors.mjs";
import { isObject } from "./json.mjs";
import { keysOf, nodeOf } from "./node-values.mjs";
import { isMutable } from "./sharing-and-cycles.mjs";

export const MiB = 2 ** 20;

export function checkMetadataDepth(value, depth = 1) {
  if (!Array.isArray(value) && !isObject(value)) return;
  must(depth <= 64, "Z1", "metadata is nested more than 64 deep");
  for (const item of Object.values(value)) checkMetadataDepth(item, depth + 1);
}

export const checkRank = (rank) => must(rank <= 32, "Z2", "there are more than 32 axes");

export function checkShape(dtype, shape) {
  checkRank(shape.length);
  must(byteSize(dtype, shape.filter((extent) => extent > 0)) < 2 ** 53, "Z3", "an array is too large");
}

export function checkBlockSizes(blocks) {
  must(blocks.every(({ size }) => size <= 64 * MiB), "Z4", "a block is larger than 64 MiB");
  const decoded = sum(blocks.map(({ size }) => size));
  const onDisk = sum(blocks.map(({ size, stored }) => stored ?? size));
  must(decoded <= 256 * MiB + 256 * onDisk, "Z5", "the blocks expand too much");
}

/** This comes before G1, to spare a pass over millions of nodes. */
export function checkNodeCount(graph) {
  must(!Array.isArray(graph?.nodes) || graph.nodes.length <= 2 ** 22, "Z6", "there are too many nodes");
}

/** Checks Z7 to Z9, and returns how many nodes the walk reached. */
export function measure(nodes, values, starts) {
  // Both stay 0 until a node is left, which is just how a node on the way to it has to count.
  const depths = new Uint16Array(nodes.length);
  const sizes = new Uint32Array(nodes.length);
  const entered = new Uint8Array(nodes.length);
  const checkDepth = (depth) => must(depth <= 1000, "Z7", "the graph is more than 1,000 deep");

  function visit(index, level) {
    checkDepth(level); // The root is at least this deep, and stopping here bounds the recursion.
    entered[index] = 1;
    let depth = 1;
    let size = nodes[index].kind === "int" ? Math.floor(nodes[index].hex.length / 16) : values[index].length;
    for (const value of values[index]) {
      if (value?.node === undefined) continue;
      if (!entered[value.node]) visit(value.node, level + 1);
      depth = Math.max(depth, 1 + depths[value.node]);
      size += sizes[value.node];
    }
    checkDepth(depth);
    must(size <= 2 ** 25, "Z8", "a node is too large");
    depths[index] = depth;
    sizes[index] = size;
  }
  for (const start of starts) if (!entered[start]) visit(start, 1);

  let hashed = 0;
  for (const node of nodes) for (const key of keysOf(node)) if (key?.node !== undefined) hashed += sizes[key.node];
  must(hashed <= 2 ** 22, "Z9", "the keys are too large in all");
  const copied = sum(nodes.map(({ codec }, index) => (codec === "treedef" ? sizes[index] : 0)));
  must(copied <= 2 ** 25, "Z14", "tree definitions copy too much");
  return sum(entered);
}

/** Z13. With no cycle left, the order of the walk does not matter. */
export function measureImmutable(nodes, values) {
  measure(nodes, values.map((held, index) => (isMutable(nodes[index], nodes) ? [] : held)), nodes.keys());
}

export function checkCopies(nodes) {
  const lengths = new Map(); // Counting code points is slow, and a list can be used many times.
  function length(value) {
    if (typeof value === "string") return [...value].length;
    const node = nodeOf(value, nodes);
    return node?.kind === "bytes" ? node.base64.length : node?.kind === "code_points" ? node.points.length : 0;
  }
  let copied = 0;
  for (const { kind, codec, fields } of nodes) {
    if (kind !== "codec" || !["bytearray", "ndarray", "path"].includes(codec)) continue;
    for (const [, value] of fields) {
      const list = nodeOf(value, nodes);
      if (list?.kind === "list" && !lengths.has(list)) lengths.set(list, sum(list.items.map(length)));
      copied += lengths.get(list) ?? length(value);
    }
  }
  must(copied <= 2 ** 28, "Z14", "codecs copy too much");
}

export function checkDigits({ hex }) {
  must(hex.length - hex.indexOf("x") - 1 <= 2 ** 18, "Z10", "an integer has too many digits");
}

export const checkExpressionDepth = (depth) => must(depth <= 64, "Z11", "an expression is nested more than 64 deep");

export const checkDerivations = (count) => must(count <= 64, "Z15", "a class is derived more than 64 times");

export const checkPathTotal = (total) => must(total <= 2 ** 28, "Z12", "the paths are too long in all");
