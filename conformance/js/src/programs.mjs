// The section Programs. A module is only bytes here.

import { ELEMENT_SIZES } from "./element-types.mjs";
import { distinct, must } from "./errors.mjs";
import { firsts } from "./node-values.mjs";
import * as t from "./tables.mjs";
import { base64, value } from "./values.mjs";

const SLOT = t.record({
  name: t.string,
  dtype: t.oneOf(...Object.keys(ELEMENT_SIZES)),
  shape: t.list(t.either(t.count, t.text)),
  "prng?": t.text,
  "weak?": t.boolean,
});

const PROGRAM = t.record({
  name: t.text,
  jax: t.text,
  platforms: t.nonEmpty(t.list(t.text)),
  "weights?": t.list(t.pair(t.string, t.count)),
  "parameters?": t.list(t.text),
  "inputs?": t.list(SLOT),
  "outputs?": t.list(SLOT),
  result: t.record({ root: value, "nodes?": t.list(t.anything), "names?": t.list(t.string) }),
  module: base64,
  "gradient?": base64,
  "checks?": t.list(t.string),
});

const namesOf = (records) => records.map(({ name }) => name);

/** A program's result, in the shape of a manifest. */
export function resultOf({ result: { root, nodes = [], names }, outputs = [] }) {
  return { graph: { root, nodes }, arrays: outputs, names };
}

export function checkPrograms(programs, arrayCount, checkGraph) {
  t.conform(programs, t.list(PROGRAM), "R1", "programs");
  must(programs.length <= 1024, "Z16", "there are more than 1,024 programs");
  must(distinct(namesOf(programs)), "R2", "two programs have the same name");
  for (const program of programs) {
    const { platforms, parameters = [], weights = [], inputs = [], outputs = [] } = program;
    const lists = [platforms, parameters, firsts(weights), namesOf(inputs), namesOf(outputs)];
    must(lists.every(distinct), "R3", "a program repeats a name");
    must(weights.every(([, index]) => index < arrayCount), "R4", "a weight is out of range");
    for (const { dtype, shape, prng } of [...inputs, ...outputs]) {
      must(shape.length <= 32, "Z16", "a slot has more than 32 extents");
      must(!prng || (dtype === "uint32" && shape.length > 0), "R5", "keys have the wrong type");
    }
    checkGraph(resultOf(program));
  }
}
