import { must } from "./errors.mjs";
import { isMapping, isSequence, nodeOf } from "./node-values.mjs";
import { count, either, list, nonEmpty, pair, string } from "./tables.mjs";

export const PICKS = nonEmpty(list(count));
export const ROUTE = either(string, pair(string, PICKS));

/** `values` maps the names of an object's values to them. */
export function checkRoute(route, values, nodes) {
  const [name, picks] = typeof route === "string" ? [route, []] : route;
  must(values.has(name), "T1", "a route names no value");
  must(leadsToValue(values.get(name), picks, nodes), "T1", "a route leads nowhere");
}

export function leadsToValue(value, picks, nodes) {
  for (const pick of picks) {
    const node = nodeOf(value, nodes);
    if (node?.kind === "skipped") return true;
    if (!(isSequence(node) || isMapping(node)) || pick >= node.items.length) return false;
    value = isMapping(node) ? node.items[pick][1] : node.items[pick];
  }
  return true;
}
