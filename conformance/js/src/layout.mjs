// Where blobs lie in a file: checking that, reading them, and laying them out.

import { storedSize } from "./arrays.mjs";
import { PREAMBLE } from "./container.mjs";
import { sum } from "./element-types.mjs";
import { decode } from "./encodings.mjs";
import { must } from "./errors.mjs";
import { xxh3 } from "./hashes.mjs";
import { MiB } from "./limits.mjs";

const BLOCK_SIZE = 2 * MiB;
const align = (offset) => Math.ceil(offset / 64) * 64;

/** Returns the blobs of each part, or of the one file, in order of offset. */
export function checkLayout({ arrays, parts }, manifestStart) {
  const ends = parts?.sizes ?? [manifestStart];
  const files = ends.map(() => []);
  for (const { dtype, shards } of arrays) {
    for (const shard of shards) {
      if (parts) must(shard.part !== undefined && shard.part < ends.length, "L3", "a shard is in none of the parts");
      else must(shard.part === undefined, "L3", "a shard has a part, but there are no parts");
      files[shard.part ?? 0].push({ shard, dtype });
    }
  }
  must(!parts || manifestStart === PREAMBLE.length, "L2", "a manifest with parts does not begin at byte 16");
  files.forEach((blobs, index) => {
    let end = PREAMBLE.length;
    for (const { shard } of blobs.sort((a, b) => a.shard.offset - b.shard.offset)) {
      must(shard.offset === align(end), "L1", "a blob does not start at the next multiple of 64");
      end = shard.offset + sum(shard.blocks.map(storedSize));
    }
    must(end === ends[index], "L2", "the blobs do not end where they should");
  });
  return files;
}

/** Pairs each shard with its decoded bytes. */
export function readBlobs(file, blobs) {
  let at = PREAMBLE.length;
  const take = (length) => {
    at += length;
    return file.read(at - length, length);
  };
  return blobs.map(({ shard, dtype }) => {
    must(take(shard.offset - at).every((byte) => byte === 0), "L4", "the padding is not zeros");
    const pieces = shard.blocks.map((block) => {
      const stored = take(storedSize(block));
      must(xxh3(stored) === block.xxh3, "A12", "a block is damaged");
      return decode(stored, block, dtype);
    });
    return [shard, Buffer.concat(pieces)];
  });
}

/** Given each array's bytes, returns its `shards`, and the `pieces` that follow the preamble. */
export function layOut(contents) {
  const pieces = [];
  let end = PREAMBLE.length;
  const shards = contents.map((bytes) => {
    if (bytes.length === 0) return [];
    const offset = align(end);
    pieces.push(Buffer.alloc(offset - end), bytes);
    end = offset + bytes.length;
    const blocks = [];
    for (let at = 0; at < bytes.length; at += BLOCK_SIZE) {
      const block = bytes.subarray(at, at + BLOCK_SIZE);
      blocks.push({ size: block.length, xxh3: xxh3(block) });
    }
    return [{ offset, blocks }];
  });
  return { shards, pieces };
}
