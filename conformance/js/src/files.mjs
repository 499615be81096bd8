// Ranged reads, so that a bad file is refused without being loaded, and atomic writes.

import { randomUUID } from "node:crypto";
import fs from "node:fs";

/** Calls `use` with the file's `size` and a `read(offset, length)`. */
export function withFile(path, use) {
  const descriptor = fs.openSync(path, "r");
  const read = (offset, length) => {
    const bytes = Buffer.alloc(length);
    for (let done = 0; done < length; ) {
      const got = fs.readSync(descriptor, bytes, done, length - done, offset + done);
      if (got === 0) throw new Error(`${path} shrank while it was read`);
      done += got;
    }
    return bytes;
  };
  try {
    return use({ size: fs.fstatSync(descriptor).size, read });
  } finally {
    fs.closeSync(descriptor);
  }
}

export function replaceFile(path, bytes) {
  const temporary = `${path}.${randomUUID()}.tmp`;
  try {
    fs.writeFileSync(temporary, bytes, { flush: true });
    fs.renameSync(temporary, path);
  } finally {
    fs.rmSync(temporary, { force: true });
  }
}
