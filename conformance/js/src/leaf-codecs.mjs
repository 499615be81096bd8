import { must } from "./errors.mjs";
import { firsts } from "./node-values.mjs";

const ORIGINAL = {
  slice: ["start", "stop", "step"],
  range: ["start", "stop", "step"],
  bytearray: ["data"],
  deque: ["items", "maxlen"],
  mapping_proxy: ["mapping"],
  path: ["flavour", "text"],
  date: ["iso"],
  time: ["iso", "tzinfo", "fold"],
  datetime: ["iso", "tzinfo", "fold"],
  timedelta: ["days", "seconds", "microseconds"],
  timezone: ["offset", "name"],
  zoneinfo: ["key"],
  decimal: ["text"],
  fraction: ["numerator", "denominator"],
  uuid: ["hex"],
  random: ["state"],
  partial: ["func", "args", "keywords", "attributes"],
  method: ["__func__", "__self__"],
  signature: ["parameters"],
  generic_alias: ["origin", "args", "typing"],
  union: ["args", "typing"],
  dtype: ["description"],
  ndarray: ["dtype", "shape", "data", "scalar"],
  seed_sequence: ["entropy", "spawn_key", "pool_size", "n_children_spawned"],
  bit_generator: ["state", "seed_sequence"],
  generator: ["bit_generator"],
  random_state: ["state"],
  treedef: ["type", "aux", "children", "fields"],
  shape_dtype_struct: ["shape", "dtype", "weak_type", "sharding"],
  tree_key: ["type", "key"],
  itemgetter: ["items"],
  key_dtype: ["prng"],
  typed_literal: ["value", "dtype", "weak_type"],
  ref: ["value"],
  jit: ["function", "options"],
  device: ["platform", "position"],
  partition_spec: ["partitions"],
  mesh: ["names", "sizes", "types", "devices"],
  sharding: ["where", "spec", "memory"],
  enumeration: ["class", "members", "_value"],
};

const EXTENDED = {
  pattern: ["text", "flags"],
  logger: ["name"],
  attrgetter: ["names"],
  method_getter: ["name", "function"],
  lru_cache: ["function", "maxsize", "typed"],
  jaxtyped: ["function", "typechecker"],
  nnx_jit: ["function", "options"],
  weak: ["targets", "type", "values"],
  float0: ["shape"],
  masked_array: ["data", "mask", "fill_value", "hard"],
  array_subclass: ["class", "data", "attributes"],
  recipe: ["class", "maker", "args", "state"],
  pandas: ["type", "parts"],
  subscripted_class: ["base", "argument"],
  lifted_class: ["base", "transform", "methods", "same_as"],
};

const JAXPRS = {
  jaxpr: ["body", "constants", "consts", "jax"],
  linear_map: ["residuals", "jaxpr", "in_tree", "out_tree"],
};

const EXPORTED = { exported: ["class", "data", "in_tree", "out_tree"] };

const BEHAVIOUR = {
  reduction: ["class", "maker", "args", "keywords", "state", "items", "pairs"],
  iterator: ["type", "source", "position"],
  member: ["holder", "name"],
  module: ["name"],
  partial_subclass: ["class", "func", "args", "keywords", "attributes"],
  array_annotation: ["dtype", "array_type", "shape"],
  made_subclass: ["base", "name", "members"],
  jaxpr_with_contexts: JAXPRS.jaxpr,
};

const FIELDS = { ...ORIGINAL, ...EXTENDED, ...JAXPRS, ...EXPORTED, ...BEHAVIOUR };
const LATER = Object.entries({ extended_codecs: EXTENDED, jaxprs: JAXPRS, exported: EXPORTED, extended_behaviour: BEHAVIOUR });

/** The feature that a codec needs besides `codecs`, if any. */
export const laterFeatureOf = ({ kind, codec }) =>
  kind === "codec" ? LATER.find(([, table]) => Object.hasOwn(table, codec))?.[0] : undefined;

export const isDerivation = (node) => ["subscripted_class", "lifted_class", "made_subclass"].includes(node?.codec);

export function checkCodec({ codec, fields }) {
  must(Object.hasOwn(FIELDS, codec), "K1", `unknown codec ${codec}`);
  const expected = FIELDS[codec];
  const same = fields.length === expected.length && firsts(fields).every((name, i) => name === expected[i]);
  must(same, "K2", `the fields of ${codec} must be ${expected.join(", ")}`);
}
