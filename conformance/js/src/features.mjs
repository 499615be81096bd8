import { blocksOf } from "./arrays.mjs";
import { distinct, must } from "./errors.mjs";

export const FEATURES = {
  storage: ["zstd", "planes", "shards", "parts"],
  graph: ["objects", "codecs", "functions"],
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
  return FEATURES.graph.filter((feature) => used.has(feature));
}
