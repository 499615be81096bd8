// Stage 6: every rule about the graph, but for its features.

import { distinct, must } from "./errors.mjs";
import { checkLambda } from "./expressions.mjs";
import { checkCodec, isDerivation } from "./leaf-codecs.mjs";
import { checkCopies, checkDerivations, checkDigits, checkNodeCount, measure, measureImmutable } from "./limits.mjs";
import { checkNames } from "./names.mjs";
import { fieldsOf, firsts, isMapping, isSequence, keysOf, nodeOf, valuesOf } from "./node-values.mjs";
import { GRAPH } from "./nodes.mjs";
import { firstPaths } from "./paths.mjs";
import { checkPrograms } from "./programs.mjs";
import { checkCycles } from "./sharing-and-cycles.mjs";
import { checkSource } from "./source.mjs";
import { conform } from "./tables.mjs";
import { checkRoute, leadsToValue } from "./treedefs.mjs";
import { isNaNValue } from "./values.mjs";

/** Returns the first path of each array. */
export function checkGraph({ graph, arrays, names = [] }) {
  checkNodeCount(graph);
  conform(graph, GRAPH, "G1", "graph");
  const { root, nodes } = graph;
  const values = nodes.map(valuesOf);
  const everyValue = [[root], ...values].flat();

  const usedArrays = new Set();
  for (const value of everyValue) {
    if (value?.node !== undefined) must(value.node < nodes.length, "G3", "a node index is out of range");
    if (value?.array === undefined) continue;
    must(value.array < arrays.length, "G3", "an array index is out of range");
    usedArrays.add(value.array);
  }
  const reached = measure(nodes, values, root?.node === undefined ? [] : [root.node]);
  must(reached === nodes.length, "G4", "a node is not reachable");
  must(usedArrays.size === arrays.length, "G4", "an array is not reachable");

  for (const node of nodes) {
    checkKeys(keysOf(node));
    CHECKS[node.kind]?.(node, nodes);
  }
  checkNames(names, nodes, everyValue);
  checkCycles(nodes, values);
  measureImmutable(nodes, values);
  checkCopies(nodes);
  checkPrograms(graph.programs ?? [], arrays.length, checkGraph);
  if ("source" in graph) checkSource(graph.source);
  return firstPaths(graph, values);
}

const CHECKS = {
  int: checkDigits,
  code_points: ({ points }) => must(points.some((p) => p >= 0xd800 && p <= 0xdfff), "V5", "there is no surrogate"),
  namedtuple: (node) => must(distinct(firsts(fieldsOf(node))), "G6", "a namedtuple repeats a name"),
  object: checkObject,
  enum: ({ members }) => must(distinct(members), "G7", "an enum repeats a member"),
  codec: checkCodec,
  lambda(node) {
    checkLambda(node);
    must(areAmong(firsts(node.shared), firsts(node.captures)), "G19", "shared has an unknown or repeated name");
  },
  closure: checkClosure,
};

/** Whether the names all differ, and are all known. */
function areAmong(names, known) {
  if (names.length === 0) return true;
  const set = new Set(known);
  return distinct(names) && names.every((name) => set.has(name));
}

function checkKeys(keys) {
  if (keys.length < 2) return;
  const spellings = keys.filter((key) => !isNaNValue(key)).map((key) => JSON.stringify(key));
  must(distinct(spellings), "G5", "a key or an item of a set is repeated");
}

function checkObject(node, nodes) {
  const { fields, attributes, unset = [], base, aliased, keys, through, children = [] } = node;
  const names = [...firsts(fields), ...firsts(attributes), ...unset, "[base]"];
  must(distinct(names), "G6", "an object repeats a name, or uses [base]");
  must(!aliased || isMapping(nodeOf(base, nodes)), "G8", "the base of an aliased object is not a mapping");

  const values = new Map(fieldsOf(node));
  const keyed = firsts(keys);
  must(distinct(keyed) && keyed.every((name) => values.has(name)), "G9", "keys has an unknown or repeated name");
  if (through !== undefined) {
    const target = nodeOf(values.get(through), nodes);
    must(isMapping(target) || isSequence(target) || target?.kind === "skipped", "G10", "through names no container");
  }
  for (const route of children) checkRoute(route, values, nodes);
  checkState(node, nodes);
  if (node.subclass !== undefined) checkSubclass(node, nodes);
}

function checkState({ fields, attributes, overrides = [], setstate, state, places = [] }, nodes) {
  const names = [...firsts(fields), ...firsts(attributes)];
  must(areAmong(overrides, names), "G14", "overrides has an unknown or repeated name");
  must(areAmong(firsts(places), names), "G15", "places has an unknown or repeated name");
  must(state === undefined ? places.length === 0 : setstate, "G16", "places needs state, and state needs setstate");
  must(places.every(([, picks]) => leadsToValue(state, picks, nodes)), "G17", "a place leads nowhere");
}

function checkSubclass(node, nodes) {
  let value = node.subclass;
  let count = 0;
  // The derivations may not have passed K2 or Y2 yet. Z15 ends a cycle of them.
  while (isDerivation(nodeOf(value, nodes))) {
    checkDerivations(++count);
    value = nodeOf(value, nodes).fields[0]?.[1];
  }
  must(count > 0 && value?.name === node.class, "G18", "subclass is not derived from the object's class");
}

function checkClosure({ fingerprint, alone, cells, unset = [], imports, defaults, attributes, shared, globals }) {
  const variables = [...firsts(cells), ...unset];
  const groups = [[...variables, ...firsts(imports)], firsts(defaults), firsts(attributes), firsts(shared)];
  must(groups.every(distinct), "G11", "a closure repeats a name");
  const known = new Set(variables);
  must(firsts(shared).every((name) => known.has(name)), "G12", "shared names an unknown cell");
  must(fingerprint || alone, "G13", "a closure has no fingerprint and is not alone");
  must(distinct(firsts(globals)), "G20", "globals repeats a name");
}
