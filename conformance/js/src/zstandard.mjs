// E1 to E3. fzstd takes a frame's header, length and checksum on trust, so they are checked here (RFC 8878, 3.1.1).

import { randomBytes } from "node:crypto";
import { decompress } from "fzstd";
import { FormatError, must } from "./errors.mjs";
import { xxh64 } from "./hashes.mjs";
import { MiB } from "./limits.mjs";

const RLE = 1;
const COMPRESSED = 2;
const RESERVED = 3;

// fzstd does not say how much it decoded. So the frame gets one more raw block, which must land just past `size`.
const SENTINEL = randomBytes(16);
const SENTINEL_HEADER = Buffer.from([(SENTINEL.length << 3) | 1, 0, 0]);

export function decompressFrame(frame, size) {
  const cursor = new Cursor(frame);
  const { window, hasChecksum } = readHeader(cursor, size);
  const lastBlock = skipBlocks(cursor, Math.min(window, MiB / 8), size);
  const end = cursor.at;
  const checksum = hasChecksum ? cursor.integer(4) : undefined;
  must(cursor.at === frame.length, "E1", "the frame does not end where the block does");

  const extended = Buffer.concat([frame.subarray(0, end), SENTINEL_HEADER, SENTINEL]);
  extended[lastBlock] &= ~1;
  const output = new Uint8Array(size + SENTINEL.length);
  try {
    decompress(extended, output);
  } catch (error) {
    throw new FormatError("E1", `the frame does not decode: ${error.message}`);
  }
  must(SENTINEL.equals(output.subarray(size)), "E2", "the frame does not decode to the block's size");
  const bytes = output.subarray(0, size);
  must(!hasChecksum || checksum === parseInt(xxh64(bytes).slice(8), 16), "E1", "the frame's own checksum is wrong");
  return bytes;
}

function readHeader(cursor, size) {
  must(cursor.integer(4) === 0xfd2fb528, "E1", "not a Zstandard frame");
  const flags = cursor.integer(1);
  must(!(flags & 0x08), "E1", "the frame sets a reserved bit");
  const singleSegment = flags & 0x20;
  const window = singleSegment ? size : windowSize(cursor.integer(1));
  must(window <= 64 * MiB, "E3", "the frame needs a window of more than 64 MiB");
  must(cursor.integer([0, 1, 2, 4][flags & 3]) === 0, "E3", "the frame names a dictionary");
  const width = [singleSegment ? 1 : 0, 2, 4, 8][flags >> 6];
  const declared = cursor.integer(width) + (width === 2 ? 256 : 0);
  must(declared === size, "E2", "the frame does not declare the block's size");
  return { window, hasChecksum: flags & 0x04 };
}

const windowSize = (descriptor) => 2 ** (10 + (descriptor >> 3)) * (1 + (descriptor & 7) / 8);

/** Returns where the last block's header is. */
function skipBlocks(cursor, maximum, size) {
  for (let atLeast = 0; ; ) {
    const start = cursor.at;
    const header = cursor.integer(3);
    const type = (header >> 1) & 3;
    const length = header >> 3;
    must(type !== RESERVED && length <= maximum, "E1", "the frame has a bad block header");
    if (type !== COMPRESSED) atLeast += length;
    must(atLeast <= size, "E2", "the frame holds more than the block's size");
    cursor.at += type === RLE ? 1 : length;
    if (header & 1) return start;
  }
}

class Cursor {
  at = 0;

  constructor(bytes) {
    this.bytes = bytes;
  }

  integer(width) {
    must(this.at + width <= this.bytes.length, "E1", "the frame is cut short");
    this.at += width;
    return this.bytes.subarray(this.at - width, this.at).reduceRight((value, byte) => value * 256 + byte, 0);
  }
}
