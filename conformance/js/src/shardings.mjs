import { product } from "./element-types.mjs";
import { distinct, must } from "./errors.mjs";
import { checkRank } from "./limits.mjs";
import { count, list, nonEmpty, oneOf, positive, record, string, text } from "./tables.mjs";

export const SHARDING = record({
  platform: text,
  devices: nonEmpty(list(count)),
  "memory?": text,
  "mesh?": list(record({ name: string, size: positive, type: oneOf("auto", "explicit", "manual") })),
  "spec?": list(list(string)),
});

export function checkShardings(shardings, arrays) {
  const splits = shardings.map(checkSharding);
  for (const { kind, shape, sharding } of arrays) {
    if (sharding === undefined) continue;
    must(sharding < shardings.length, "S4", "a sharding index is out of range");
    const ways = splits[sharding];
    must(ways.length <= shape.length - (kind === "key" ? 1 : 0), "S5", "a spec is longer than its array's rank");
    must(ways.every((n, axis) => shape[axis] % n === 0), "S6", "a spec does not divide its array");
  }
}

/** Returns how many ways each leading axis is split. */
function checkSharding(sharding) {
  const { devices, mesh = [], spec = [] } = sharding;
  checkRank(mesh.length);
  const sizes = new Map(mesh.map((axis) => [axis.name, axis.size]));
  must(distinct(devices) && sizes.size === mesh.length, "S1", "a sharding repeats a device or an axis");
  must(devices.length === product([...sizes.values()]), "S2", "the devices do not fill the mesh");
  const used = spec.flat();
  must(distinct(used) && used.every((name) => sizes.has(name)), "S3", "a spec has an unknown or repeated axis");
  // A mesh with no axes is still a mesh.
  must("mesh" in sharding || spec.length === 0, "S3", "a spec has no mesh");
  return spec.map((names) => product(names.map((name) => sizes.get(name))));
}
