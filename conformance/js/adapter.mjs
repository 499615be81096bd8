// Serves the conformance suite: one JSON request a line on stdin, one JSON reply a line on stdout.

import { createInterface } from "node:readline";
import { MODELS, build } from "./models.mjs";
import { FormatError } from "./src/errors.mjs";
import { FEATURES } from "./src/features.mjs";
import { parse, stringify } from "./src/json.mjs";
import { read, readArrays, readText } from "./src/read.mjs";
import { write } from "./src/write.mjs";

function serve({ op, path, value, model, description, weights }) {
  switch (op) {
    case "hello":
      return {
        name: "jaxckpt-js",
        read_arrays: FEATURES.storage,
        read: [...FEATURES.storage, ...FEATURES.graph, "text", "text_features"],
        write: FEATURES.graph,
        build: Object.keys(MODELS),
      };
    case "read_arrays":
      return { arrays: readArrays(path) };
    case "read":
      return { value: path.endsWith(".json") ? readText(path) : read(path) };
    case "write":
      write(value, path);
      return { ok: true };
    case "build":
      write(build(model, description, weights), path);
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
