// SPEC.md gives each rule one error code. Checks name the rule, so that a message can be looked up there.

const RULES = {
  truncated: "C1 C4 C5",
  magic: "C2 W1",
  version: "C3 W2",
  checksum: "C7 A12",
  json: "J",
  schema: "M V1 V2 V3 V4 G1 G2 R1 O1 W3",
  feature: "F W6",
  array: "A S W4 W5",
  layout: "L",
  encoding: "E",
  part: "D",
  graph: "V5 G N Y P T K R O X",
  limit: "C6 Z",
};
// A bare letter stands for the rules of that section that are not listed by number.
const CODES = new Map(Object.entries(RULES).flatMap(([code, rules]) => rules.split(" ").map((rule) => [rule, code])));

export class FormatError extends Error {
  constructor(rule, message) {
    super(`${rule}: ${message}`);
    this.code = CODES.get(rule) ?? CODES.get(rule[0]);
  }
}

export function must(condition, rule, message) {
  if (!condition) throw new FormatError(rule, message);
}

export const distinct = (items) => items.length < 2 || new Set(items).size === items.length;
