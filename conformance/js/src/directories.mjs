import { statSync } from "node:fs";
import { join } from "node:path";
import { must } from "./errors.mjs";
import { withFile } from "./files.mjs";

const PART_PREAMBLE = Buffer.from("\x89JAXPART\r\n\x1a\n\x01\0\0\0", "latin1");

const isFile = (path) => statSync(path, { throwIfNoEntry: false })?.isFile();

/** The `container` that holds the manifest, and the `directory` if that is what was opened. */
export function locate(path) {
  if (!statSync(path).isDirectory()) return { container: path };
  const container = join(path, "manifest.jaxckpt");
  must(isFile(container), "D1", "the directory has no manifest.jaxckpt");
  return { container, directory: path };
}

export function withPart(directory, { id, sizes }, index, use) {
  must(directory !== undefined, "D2", "a manifest opened as a lone file has no parts");
  const path = join(directory, `${id}-${index}`);
  must(isFile(path), "D2", `part ${index} is missing`);
  return withFile(path, (file) => {
    must(file.size === sizes[index], "D3", `part ${index} has the wrong size`);
    must(file.read(0, PART_PREAMBLE.length).equals(PART_PREAMBLE), "D4", `part ${index} has the wrong preamble`);
    return use(file);
  });
}
