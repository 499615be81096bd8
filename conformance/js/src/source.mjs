// The section Source. A module is only text here.

import { distinct, must } from "./errors.mjs";
import { firsts } from "./node-values.mjs";
import * as t from "./tables.mjs";
import { base64 } from "./values.mjs";

const SOURCE = t.record({ modules: t.nonEmpty(t.list(t.pair(t.string, t.string))), "values?": t.list(base64) });

const isWord = (word) => /^[A-Za-z_][A-Za-z0-9_]*$/.test(word) && word !== "__init__";
const codePoints = (text) => text.replace(/[\ud800-\udbff]/g, "").length;

export function checkSource(source) {
  t.conform(source, SOURCE, "O1", "source");
  const { modules, values = [] } = source;
  must(modules.length <= 4096 && values.length <= 4096, "Z17", "there are more than 4,096 modules or values");
  must(modules.reduce((sum, [, text]) => sum + codePoints(text), 0) <= 2 ** 21, "Z17", "the source is too long");
  for (const name of firsts(modules)) {
    must(codePoints(name) <= 200, "Z17", "a module's name is too long");
    must(name.split(".").every(isWord), "O2", "a module's name is not dotted words");
  }
  must(distinct(firsts(modules)), "O3", "two modules have the same name");
}
