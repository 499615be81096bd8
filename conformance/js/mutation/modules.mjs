// Links the modules of src/ as plain functions, so that one can be swapped without starting Node again.

import fs from "node:fs";
import * as files from "../src/files.mjs";
import { parseModule } from "./mutants.mjs";

const SRC = new URL("../src/", import.meta.url);

// These hold no rule of the format, and are not mutated. Writing need not wait for the disk here.
const FIXED = {
  "./files.mjs": { ...files, replaceFile: fs.writeFileSync },
  "./hashes.mjs": await import("../src/hashes.mjs"),
};
for (const name of ["fzstd", "node:crypto", "node:fs", "node:path"]) FIXED[name] = await import(name);

export const SOURCES = new Map(
  fs.readdirSync(SRC)
    .map((name) => [`./${name}`, fs.readFileSync(new URL(name, SRC), "utf8")])
    .filter(([name]) => !(name in FIXED)),
);

/** A function from `require` to the module's exports. */
export function compile(source) {
  const exported = [];
  const statements = parseModule(source).body.map((node) => {
    if (node.type === "ImportDeclaration") {
      const names = node.specifiers.map(({ local }) => local.name);
      const isWhole = node.specifiers[0].type === "ImportNamespaceSpecifier";
      return `const ${isWhole ? names : `{${names}}`} = require(${node.source.raw});`;
    }
    const { declaration } = node;
    if (declaration) exported.push(...(declaration.declarations ?? [declaration]).map(({ id }) => id.name));
    return source.slice((declaration ?? node).start, node.end);
  });
  return new Function("require", `"use strict";\n${statements.join("\n")}\nreturn {${exported}};`);
}

export function link(compiled) {
  const loaded = { ...FIXED };
  const require = (name) => (loaded[name] ??= compiled.get(name)(require));
  return { ...require("./read.mjs"), ...require("./write.mjs"), ...require("./errors.mjs"), ...require("./json.mjs") };
}

/** The source, changed so that each function adds itself to the global set `reached`, and its functions. */
export function traced(source, name) {
  const functions = [];
  const insertions = [];
  (function visit(node) {
    if (node.type.includes("Function")) {
      const id = `${name}:${node.start}`;
      const { start, end, type } = node.body;
      functions.push({ id, start, end });
      if (type === "BlockStatement") insertions.push([start + 1, `globalThis.reached.add("${id}");`]);
      else insertions.push([start, `(globalThis.reached.add("${id}"), `], [end, ")"]);
    }
    for (const child of Object.values(node).flat()) if (child?.type) visit(child);
  })(parseModule(source));
  insertions.sort(([a], [b]) => b - a);
  const text = insertions.reduce((before, [at, more]) => before.slice(0, at) + more + before.slice(at), source);
  return { functions, text };
}
