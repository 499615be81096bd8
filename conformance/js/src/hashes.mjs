// Hashes as hex digits, most significant first. The hashers are made once, so that the rest need not be async.

import { createXXHash3, createXXHash64 } from "hash-wasm";

const hashWith = (hasher) => (...pieces) => {
  hasher.init();
  for (const piece of pieces) hasher.update(piece);
  return hasher.digest("hex");
};

export const xxh3 = hashWith(await createXXHash3());
export const xxh64 = hashWith(await createXXHash64());
