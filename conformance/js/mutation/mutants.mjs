// The small changes that can be made to one module's source.

import { parse } from "acorn";

const OPERATORS = {
  "<": ["<="], "<=": ["<"], ">": [">="], ">=": [">"], "===": ["!=="], "!==": ["==="],
  "+": ["-"], "-": ["+"], "*": ["/"], "/": ["*"], "%": ["*"], "<<": [">>"], ">>": ["<<"], "&": ["|"], "|": ["&"],
  "+=": ["="],
};
const METHODS = { every: "some", some: "every", min: "max", max: "min", floor: "ceil", ceil: "floor" };
const TABLES = /^(record|[A-Z_]*MEMBERS)$/;
// Which argument of these is only a message.
const MESSAGES = { must: 2, FormatError: 1, Error: 0, such: 0, stringSuch: 0, conform: 3 };

export const parseModule = (source) => parse(source, { ecmaVersion: "latest", sourceType: "module", locations: true });

const nameOf = (node) => node?.name ?? node?.property?.name;

/** Each mutant replaces the source from `start` to `end` with `text`. */
export function mutantsOf(source) {
  const mutants = [];
  const textOf = (node) => source.slice(node.start, node.end);

  function visit(node, inTable) {
    const change = (target, text) => {
      mutants.push({ start: target.start, end: target.end, line: target.loc.start.line, text });
    };
    const combine = (operator) => `${textOf(node.left)} ${operator} (${textOf(node.right)})`;
    const callee = nameOf(node.callee);
    switch (node.type) {
      case "ImportDeclaration":
        return;
      case "BinaryExpression":
        for (const operator of OPERATORS[node.operator] ?? []) {
          change(node, `(${textOf(node.left)}) ${operator} (${textOf(node.right)})`);
        }
        break;
      case "AssignmentExpression":
        for (const operator of OPERATORS[node.operator] ?? []) change(node, combine(operator));
        break;
      case "LogicalExpression":
        for (const side of [node.left, node.right]) change(node, `(${textOf(side)})`);
        break;
      case "UnaryExpression":
        if (node.operator === "!") change(node, `!${textOf(node)}`);
        break;
      case "IfStatement":
      case "ConditionalExpression":
        for (const outcome of ["true", "false"]) change(node.test, outcome);
        break;
      case "ExpressionStatement":
        change(node, ";");
        break;
      case "ArrayExpression":
        if (node.elements.length < 2) break;
        for (const item of node.elements) change(node, `[${node.elements.filter((e) => e !== item).map(textOf)}]`);
        break;
      case "CallExpression":
        if (Object.hasOwn(METHODS, callee) && node.callee.property) change(node.callee.property, METHODS[callee]);
        if (callee === "nonEmpty") change(node, textOf(node.arguments[0]));
        break;
      case "Property":
        if (inTable && node.value.type !== "ObjectExpression") {
          const name = node.key.name ?? node.key.value;
          const flipped = name.endsWith("?") ? name.slice(0, -1) : `${name}?`;
          change(node, `"${name}": () => undefined`);
          change(node, `"${flipped}": ${textOf(node.value)}`);
        }
        break;
      case "Literal":
        if (typeof node.value === "number") for (const step of [1, -1]) change(node, `(${node.value + step})`);
        if (typeof node.value === "boolean") change(node, `${!node.value}`);
        for (const pattern of looser(node.regex?.pattern ?? "")) change(node, `/${pattern}/${node.regex.flags}`);
    }
    const isTable = TABLES.test(callee ?? nameOf(node.id)) || (inTable && /^(Object|Property)/.test(node.type));
    const message = Object.hasOwn(MESSAGES, callee) ? node.arguments[MESSAGES[callee]] : undefined;
    const children = node.type === "Property" ? [node.value] : Object.values(node).flat();
    for (const child of children) if (child?.type && child !== message) visit(child, isTable);
  }
  visit(parseModule(source), false);
  return mutants;
}

/** The pattern without one of its anchors or quantifiers. */
function looser(pattern) {
  const found = pattern.matchAll(/^\^|\$$|(?<=[\])])[*+?]/g);
  return [...found].map(({ index }) => pattern.slice(0, index) + pattern.slice(index + 1));
}
