// preamble | blobs | manifest | trailer

import { must } from "./errors.mjs";
import { xxh3 } from "./hashes.mjs";
import { MiB } from "./limits.mjs";

export const PREAMBLE = Buffer.from("\x89JAXCKPT\r\n\x1a\n\x01\0\0\0", "latin1");
const MAGIC_SIZE = 12;
const END_MAGIC = Buffer.from("JAXCKEND");
const TRAILER_SIZE = 24;
const OVERHEAD = PREAMBLE.length + TRAILER_SIZE;

const checksum = (manifest, length) => Buffer.from(xxh3(PREAMBLE, manifest, length), "hex").reverse();
const checkLength = (length) => must(length <= 256 * MiB, "C6", "the manifest is larger than 256 MiB");

/** The manifest's bytes, and where in the file they start. */
export function readContainer(file) {
  const preamble = file.read(0, Math.min(file.size, PREAMBLE.length));
  const magic = preamble.subarray(0, MAGIC_SIZE);
  must(magic.equals(PREAMBLE.subarray(0, magic.length)), "C2", "the file does not begin with the magic");
  must(preamble.length === PREAMBLE.length, "C1", "the file ends inside the preamble");
  must(preamble.equals(PREAMBLE), "C3", "the format version is not 1");

  must(file.size >= OVERHEAD, "C4", "the file has no room for a trailer");
  const trailer = file.read(file.size - TRAILER_SIZE, TRAILER_SIZE);
  must(trailer.subarray(16).equals(END_MAGIC), "C4", "the file does not end with the end magic");
  const length = Number(trailer.readBigUInt64LE(0));
  must(length <= file.size - OVERHEAD, "C5", "the manifest is longer than the file");
  checkLength(length);

  const start = file.size - TRAILER_SIZE - length;
  const bytes = file.read(start, length);
  must(checksum(bytes, trailer.subarray(0, 8)).equals(trailer.subarray(8, 16)), "C7", "the manifest is damaged");
  return { bytes, start };
}

export function trailerFor(manifest) {
  checkLength(manifest.length);
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(manifest.length));
  return Buffer.concat([length, checksum(manifest, length), END_MAGIC]);
}
