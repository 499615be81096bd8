import { must } from "./errors.mjs";
import { isMapping, isSequence, nodeOf } from "./node-values.mjs";
import { count, either, list, nonEmpty, pair, string } from "./tables.mjs";

export const ROUTE = either(string, pair(string, nonEmpty(list(count))));

/** `values` maps the names of an object's values to them. */
export function checkRoute(route, values, nodes) {
  const [name, picks] = typeof route === "string" ? [route, []] : route;
  must(values.has(name), "T1", "a route names no value");
  let value = values.get(name);
  for (const pick of picks) {
    const node = nodeOf(value, nodes);
    if (node?.kind === "skipped") return;
    must((isSequence(node) || isMapping(node)) && pick < node.items.length, "T1", "a route leads nowhere");
    value = isMapping(node) ? node.items[pick][1] : node.items[pick];
  }
}
