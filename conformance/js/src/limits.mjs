import { byteSize, sum } from "./element-types.mjs";
import { must } from "./errors.mjs";
import { isObject } from "./json.mjs";
import { keysOf } from "./node-values.mjs";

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
export function measure({ root, nodes }, values) {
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
  if (root?.node !== undefined) visit(root.node, 1);

  let hashed = 0;
  for (const node of nodes) for (const key of keysOf(node)) if (key?.node !== undefined) hashed += sizes[key.node];
  must(hashed <= 2 ** 22, "Z9", "the keys are too large in all");
  return sum(entered);
}

export function checkDigits({ hex }) {
  must(hex.length - hex.indexOf("x") - 1 <= 2 ** 18, "Z10", "an integer has too many digits");
}

export const checkExpressionDepth = (depth) => must(depth <= 64, "Z11", "an expression is nested more than 64 deep");

export const checkPathTotal = (total) => must(total <= 2 ** 28, "Z12", "the paths are too long in all");
