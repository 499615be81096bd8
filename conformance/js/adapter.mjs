// Serves the conformance suite: one JSON request a line on stdin, one JSON reply a line on stdout.

import { createInterface } from "node:readline";
import { FormatError } from "./src/errors.mjs";
import { FEATURES } from "./src/features.mjs";
import { parse, stringify } from "./src/json.mjs";
import { read } from "./src/read.mjs";
import { write } from "./src/write.mjs";

function serve({ op, path, value }) {
  switch (op) {
    case "hello":
      return { name: "jaxckpt-js", read: [...FEATURES.storage, ...FEATURES.graph], write: FEATURES.graph };
    case "read":
      return { value: read(path) };
    case "write":
      write(value, path);
      return { ok: true };
    default:
      throw new Error(`unknown op ${op}`);
  }
}

function reply(request) {
  try {
    return stringify(serve(parse(request)));
  } catch (error) {
    // "other" is no code of the format, so a bug here can never pass for a refusal.
    return stringify({ error: error instanceof FormatError ? error.code : "other", message: error.message });
  }
}

// Latin-1 keeps the bytes as they are, for the strict parser to decode.
for await (const line of createInterface({ input: process.stdin.setEncoding("latin1") })) {
  if (line) process.stdout.write(`${reply(Buffer.from(line, "latin1"))}\n`);
}
