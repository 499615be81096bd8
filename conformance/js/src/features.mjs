import { blocksOf } from "./arrays.mjs";
import { distinct, must } from "./errors.mjs";
import { laterFeatureOf } from "./leaf-codecs.mjs";
import { resultOf } from "./programs.mjs";

export const FEATURES = {
  storage: ["zstd", "planes", "shards", "parts"],
  graph: ["objects", "codecs", "functions", "extended_objects", "extended_codecs", "jaxprs", "exported", "programs", "source", "extended_behaviour"],
};

const KIND_FEATURES = {
  namedtuple: "objects",
  object: "objects",
  enum: "objects",
  pytree: "objects",
  custom: "objects",
  codec: "codecs",
  lambda: "functions",
  closure: "functions",
};

const EXTENDED_MEMBERS = {
  object: ["same_as", "overrides", "setstate", "state", "places", "subclass"],
  lambda: ["shared"],
  closure: ["globals"],
};

const extendedMembersOf = (node) => EXTENDED_MEMBERS[node.kind]?.filter((member) => member in node) ?? [];
const isEmptyList = (member) => Array.isArray(member) && member.length === 0;
const isExtendedObject = (node) => extendedMembersOf(node).some((member) => !isEmptyList(node[member]));

/** A reader that lacks `extended_objects` may refuse its members even where they are at their defaults. */
export function withoutExtendedDefaults(node) {
  const empty = extendedMembersOf(node).filter((member) => isEmptyList(node[member]));
  return empty.length ? Object.fromEntries(Object.entries(node).filter(([member]) => !empty.includes(member))) : node;
}

/** F1 outranks M1 to M3, so this takes nothing about the manifest's shape for granted. */
export function checkImplemented(manifest, list, rule) {
  const listed = manifest?.features?.[list];
  for (const feature of Array.isArray(listed) ? listed : []) {
    if (typeof feature === "string") must(FEATURES[list].includes(feature), rule, `unknown ${list} feature ${feature}`);
  }
}

export function checkListedOnce({ storage = [], graph = [] }) {
  must(distinct(storage) && distinct(graph), "F3", "a feature is listed twice");
}

export function checkListed(used, listed, rule) {
  for (const feature of used) must(listed?.includes(feature), rule, `the feature ${feature} is used but not listed`);
}

export function storageFeaturesUsed({ arrays, parts }) {
  const used = new Set(blocksOf(arrays).map((block) => block.encoding));
  if (arrays.some((array) => array.shards.length > 1)) used.add("shards");
  if (parts) used.add("parts");
  return FEATURES.storage.filter((feature) => used.has(feature));
}

export function graphFeaturesUsed({ graph, names = [] }) {
  const used = new Set(graph.nodes.map((node) => KIND_FEATURES[node.kind]));
  if (names.length) used.add("objects");
  if (graph.nodes.some(isExtendedObject)) used.add("extended_objects");
  for (const node of graph.nodes) used.add(laterFeatureOf(node));
  for (const program of graph.programs ?? []) {
    for (const feature of ["programs", ...graphFeaturesUsed(resultOf(program))]) used.add(feature);
    const { checks = [], inputs = [], outputs = [] } = program;
    if (checks.length || [...inputs, ...outputs].some((slot) => slot.weak)) used.add("extended_behaviour");
  }
  if (graph.source) used.add("source");
  return FEATURES.graph.filter((feature) => used.has(feature));
}
