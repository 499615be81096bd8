import { checkPathTotal } from "./limits.mjs";
import { fieldsOf, firsts, hasEntries, nodeOf } from "./node-values.mjs";

const IDENTIFIER = /^[A-Za-z_][A-Za-z0-9_]*$/;

/** The first path of each array. Z7 must have been checked: it bounds the recursion. */
export function firstPaths({ root, nodes }, values) {
  const paths = [];
  const entered = new Uint8Array(nodes.length);
  const keyStep = keySteps(nodes);
  const isNew = (value) =>
    value?.node !== undefined ? !entered[value.node] : value?.array !== undefined && !(value.array in paths);
  let total = 0;

  // Engines join strings without copying them, so a path costs little as long as its length is kept apart.
  function meet(value, path, length) {
    checkPathTotal((total += length));
    if (value.array !== undefined) {
      paths[value.array] = path;
      return;
    }
    entered[value.node] = 1;
    let steps;
    for (const [position, child] of values[value.node].entries()) {
      if (!isNew(child)) continue;
      steps ??= stepsOf(nodes[value.node], keyStep);
      const step = steps[position];
      const dot = length === 0 || step === "" || step[0] === "[" ? "" : ".";
      meet(child, path + dot + step, length + dot.length + codePoints(step));
    }
  }
  if (isNew(root)) meet(root, "", 0);
  return paths;
}

function stepsOf(node, keyStep) {
  if (node.kind === "custom") return [""];
  if (hasEntries(node)) {
    const keys = firsts(node.items);
    return unique([
      ...keys.map((_, i) => `[key#${i}]`),
      ...keys.map((key, i) => keyStep(key) ?? `[#${i}]`),
      ...["factory", "aux"].filter((member) => member in node).map((member) => `[${member}]`),
    ]);
  }
  if (node.items) return node.items.map((_, i) => String(i));
  const keys = new Map(node.keys);
  const steps = firsts(fieldsOf(node)).map((name) => {
    if (name === node.through) return "";
    if (keys.has(name)) return keyStep(keys.get(name));
    // G6 reserves this name in an object alone.
    return node.kind === "object" && name === "[base]" ? name : keyStep(name);
  });
  if (node.state !== undefined) steps.push("[state]");
  if (node.subclass !== undefined) steps.push("[class]");
  return unique(steps);
}

function unique(steps) {
  const seen = new Set();
  return steps.map((step, position) => {
    if (seen.has(step)) return `[@${position}]`;
    seen.add(step);
    return step;
  });
}

/** A function from a key to its step, if it has one. It remembers nodes, which many mappings can share. */
function keySteps(nodes) {
  const known = new Map();
  const bracket = (spelling) => spelling && `[${spelling}]`;
  return (key) => {
    if (typeof key === "string") return IDENTIFIER.test(key) ? key : bracket(JSON.stringify(key));
    if (typeof key === "number" && key >= 0) return String(key);
    const node = nodeOf(key, nodes);
    if (!node) return bracket(literal(key, nodes));
    if (!known.has(node)) known.set(node, bracket(tupleLiteral(node, nodes) ?? literal(key, nodes)));
    return known.get(node);
  };
}

function tupleLiteral({ kind, items }, nodes) {
  if (kind !== "tuple" || items.length > 16) return undefined;
  const literals = items.map((item) => literal(item, nodes));
  return literals.includes(undefined) ? undefined : `(${literals.join()})`;
}

function literal(key, nodes) {
  // JSON.stringify escapes just what SPEC.md asks for.
  if (typeof key === "string") return codePoints(key) <= 256 ? JSON.stringify(key) : undefined;
  if (key === null || typeof key !== "object") return String(key);
  if (key.float !== undefined) return key.float.length <= 255 ? `f${key.float}` : undefined;
  const node = nodeOf(key, nodes);
  if (node?.kind === "bytes" && Buffer.byteLength(node.base64, "base64") <= 256) {
    return `x${Buffer.from(node.base64, "base64").toString("hex")}`;
  }
  if (node?.kind === "enum" && !node.bits && node.members.length === 1) {
    const [member] = node.members;
    if (member.length <= 255 && IDENTIFIER.test(member)) return `.${member}`;
  }
  return undefined;
}

const codePoints = (string) => string.replace(/[\udc00-\udfff]/g, "").length;
