import { must } from "./errors.mjs";

const WORD = /^[^\x00-\x20\x7f.:#/\\]+$/;
const PIECES = /^([^:#]*):([^:#]*)(?:#[1-9][0-9]*)?$/;

function isName(name) {
  const pieces = PIECES.exec(name);
  return pieces !== null && `${pieces[1]}.${pieces[2]}`.split(".").every((word) => WORD.test(word));
}

export function checkNames(names, nodes, everyValue) {
  for (const name of names) must(isName(name), "N1", `${JSON.stringify(name)} is not a name`);
  const used = new Set();
  for (const value of everyValue) used.add(value?.name);
  for (const node of nodes) used.add(node.class ?? node.site);
  used.delete(undefined);
  for (const name of names) must(used.delete(name), "N2", `${name} is not used, or is listed twice`);
  must(used.size === 0, "N2", "the graph uses a name that is not listed");
}
