// The members of the manifest outside `graph`.

import { ARRAY_MEMBERS, SHARD, checkArray } from "./arrays.mjs";
import { checkMetadataDepth } from "./limits.mjs";
import { SHARDING, checkShardings } from "./shardings.mjs";
import { anything, conform, count, hexDigits, list, nonEmpty, objectOf, record, string } from "./tables.mjs";
import { floatText } from "./values.mjs";

/** The members that the text form has too. */
export const COMMON_MEMBERS = {
  "libraries?": objectOf(string),
  "metadata?": objectOf(anything),
  "step?": record({ number: count, "metrics?": objectOf(string) }),
  "names?": list(string),
  "shardings?": list(SHARDING),
  graph: anything,
};

export const MANIFEST = record({
  ...COMMON_MEMBERS,
  features: record({ "storage?": list(string), "graph?": list(string) }),
  arrays: list(record({ ...ARRAY_MEMBERS, path: string, shards: list(SHARD) })),
  "parts?": record({ id: hexDigits(32), sizes: nonEmpty(list(count)) }),
});

/** The rules of stage 4 that hold however the bytes are stored. */
export function checkCommonMembers({ metadata, step, arrays, shardings = [] }) {
  checkMetadataDepth(metadata);
  conform(step?.metrics ?? {}, objectOf(floatText), "V2", "step.metrics");
  arrays.forEach(checkArray);
  checkShardings(shardings, arrays);
}
