import { ELEMENT_SIZES } from "./element-types.mjs";
import { decompressFrame } from "./zstandard.mjs";

export function decode(stored, { encoding = "raw", size }, dtype) {
  if (encoding === "raw") return stored;
  const bytes = decompressFrame(stored, size);
  return encoding === "zstd" ? bytes : joinPlanes(bytes, ELEMENT_SIZES[dtype] / (dtype.includes("complex") ? 2 : 1));
}

function joinPlanes(planes, width) {
  const n = planes.length / width;
  const bytes = Buffer.alloc(planes.length);
  for (let j = 0; j < width; j++) {
    // Rotating right, each byte takes its top bit from the next, and the last from the first.
    const own = j * n;
    const next = ((j + 1) % width) * n;
    for (let i = 0; i < n; i++) bytes[i * width + j] = (planes[own + i] >> 1) | (planes[next + i] << 7);
  }
  return bytes;
}
