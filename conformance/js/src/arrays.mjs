import { ELEMENT_SIZES, byteSize, product, sum } from "./element-types.mjs";
import { distinct, must } from "./errors.mjs";
import { checkBlockSizes, checkShape } from "./limits.mjs";
import { boolean, count, hexDigits, list, nonEmpty, oneOf, positive, record, text } from "./tables.mjs";

/** The members that the manifest and the text form agree on. */
export const ARRAY_MEMBERS = {
  kind: oneOf("jax", "key", "numpy", "scalar"),
  dtype: oneOf(...Object.keys(ELEMENT_SIZES)),
  shape: list(count),
  "weak?": boolean,
  "prng?": text,
  "committed?": boolean,
  "sharding?": count,
  "big_endian?": boolean,
};

const BLOCK = record({
  size: positive,
  xxh3: hexDigits(16),
  "encoding?": oneOf("raw", "zstd", "planes"),
  "stored?": positive,
});

export const SHARD = record({
  offset: count,
  blocks: nonEmpty(list(BLOCK)),
  "box?": record({ start: list(count), shape: list(count) }),
  "part?": count,
});

export const storedSize = (block) => block.stored ?? block.size;
export const blocksOf = (arrays) => arrays.flatMap((array) => array.shards.flatMap((shard) => shard.blocks));
const boxOf = (shard, { shape }) => shard.box ?? { start: shape.map(() => 0), shape };

export function checkArray({ kind, dtype, shape, weak, prng, committed, sharding, big_endian }) {
  checkShape(dtype, shape);
  if (kind === "key") {
    must(prng && dtype === "uint32", "A2", "a key needs prng and the dtype uint32");
    must(shape.length > 0, "A3", "a key has rank 0");
  } else {
    must(!prng, "A2", "only a key has prng");
  }
  must(kind !== "scalar" || shape.length === 0, "A3", "a scalar has axes");
  must(kind === "jax" || !weak, "A4", "only a jax array can be weak");
  must(kind === "numpy" || !big_endian, "A4", "only a numpy array can be big-endian");
  const placed = committed || sharding !== undefined;
  must(kind === "jax" || kind === "key" || !placed, "A5", "only jax arrays and keys are on devices");
}

export function checkStorage(arrays) {
  must(distinct(arrays.map((array) => array.path)), "A1", "two arrays have one path");
  checkBlockSizes(blocksOf(arrays));
  for (const array of arrays) {
    if (product(array.shape) === 0) must(array.shards.length === 0, "A6", "an empty array has shards");
    else checkGrid(array.shape, array.shards.map((shard) => boxOf(shard, array)));
    for (const shard of array.shards) checkBlocks(shard.blocks, array.dtype, boxOf(shard, array).shape);
  }
}

function checkGrid(shape, boxes) {
  for (const box of boxes) {
    must(box.start.length === shape.length && box.shape.length === shape.length, "A7", "a box has the wrong rank");
  }
  const cells = product(shape.map((extent, axis) => countSpans(boxes, axis, extent)));
  const corners = boxes.map((box) => box.start.join());
  must(boxes.length === cells && distinct(corners), "A8", "a cell of the grid has no shard, or several");
}

function countSpans(boxes, axis, extent) {
  const spans = new Map(boxes.map((box) => [box.start[axis], box.shape[axis]]));
  must(boxes.every((box) => spans.get(box.start[axis]) === box.shape[axis]), "A8", "the boxes are not a grid");
  let end = 0;
  for (const [start, length] of [...spans].sort(([a], [b]) => a - b)) {
    must(start === end && length > 0, "A8", "the spans of an axis are not consecutive and non-empty");
    end += length;
  }
  must(end === extent, "A8", "the spans of an axis do not cover it");
  return spans.size;
}

function checkBlocks(blocks, dtype, shape) {
  for (const { size, encoding = "raw", stored } of blocks) {
    must(size % ELEMENT_SIZES[dtype] === 0, "A9", "a block splits an element");
    if (encoding === "raw") must(stored === undefined, "A11", "a raw block has stored");
    else must(stored !== undefined && stored < size, "A11", "an encoded block needs stored, less than its size");
  }
  must(sum(blocks.map((block) => block.size)) === byteSize(dtype, shape), "A10", "the blocks do not fill their box");
}

/** The whole array in C order. `decoded` maps each shard to its bytes. */
export function assemble(array, decoded) {
  if (array.shards.length === 1) return decoded.get(array.shards[0]);
  const whole = Buffer.alloc(byteSize(array.dtype, array.shape));
  const strides = array.shape.map((_, axis) => byteSize(array.dtype, array.shape.slice(axis + 1)));
  for (const shard of array.shards) {
    const { start, shape } = boxOf(shard, array);
    const bytes = decoded.get(shard);
    // From the last axis that is cut, a box is one run of the array's bytes.
    const last = shape.findLastIndex((extent, axis) => extent !== array.shape[axis]);
    let from = 0;
    const copy = (axis, base) => {
      const to = base + start[axis] * strides[axis];
      if (axis === last) from += bytes.copy(whole, to, from, from + shape[axis] * strides[axis]);
      else for (let i = 0; i < shape[axis]; i++) copy(axis + 1, to + i * strides[axis]);
    };
    copy(0, 0);
  }
  return whole;
}
