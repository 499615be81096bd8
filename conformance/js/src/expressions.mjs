import { distinct, must } from "./errors.mjs";
import { checkExpressionDepth } from "./limits.mjs";
import { firsts } from "./node-values.mjs";
import { list, oneOf, record, string, text } from "./tables.mjs";
import { value } from "./values.mjs";

const PARAMETER_KINDS = ["positional_only", "positional", "rest", "keyword_only", "rest_keywords"];

export const PARAMETER = record({ name: text, kind: oneOf(...PARAMETER_KINDS) });
export const EXPRESSION = record({
  op: string,
  "args?": list((argument) => EXPRESSION(argument)),
  "name?": text,
  "names?": list(text),
  "value?": value,
});

const words = (spaced) => spaced.split(/\s+/);
const exactly = (wanted) => (n) => n === wanted;
const atLeast = (wanted) => (n) => n >= wanted;

const OPERATORS = new Map(
  [
    ["const", exactly(0), "value"],
    ["var", exactly(0), "name"],
    ["attr keyword", exactly(1), "name"],
    ["slice if", exactly(3)],
    ["tuple list", atLeast(0)],
    ["dict", (n) => n % 2 === 0],
    ["and or", atLeast(2)],
    ["call", atLeast(1)],
    ["method", atLeast(1), "name"],
    ["for", atLeast(2), "name"],
    ["for_each", atLeast(2), "names"],
    ["lambda", exactly(1), "names"],
    ["star star_star neg pos invert not", exactly(1)],
    ["item add sub mul truediv floordiv mod pow matmul lshift rshift bitand bitor bitxor", exactly(2)],
    ["eq ne lt le gt ge is is_not in not_in", exactly(2)],
  ].flatMap(([ops, takes, member]) => words(ops).map((op) => [op, { takes, member }])),
);

const ARGUMENT_ONLY = ["star", "star_star", "keyword"];

const METHODS = new Set(
  words(`all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal dot flatten item max
    mean min prod ravel repeat reshape round squeeze std sum swapaxes take trace transpose var
    add divide get multiply power set subtract items keys values`),
);

export function checkLambda({ parameters, body, captures, defaults }) {
  const isRest = ({ kind }) => kind.startsWith("rest");
  const ranks = parameters.map(({ kind }) => PARAMETER_KINDS.indexOf(kind));
  must(ranks.every((rank, i) => i === 0 || ranks[i - 1] <= rank), "X1", "the parameters are out of order");
  must(distinct(parameters.filter(isRest).map(({ kind }) => kind)), "X1", "a kind of rest parameter is repeated");

  const variables = [...parameters.map(({ name }) => name), ...firsts(captures)];
  must(distinct(variables), "X2", "a parameter or capture is repeated");

  const defaulted = new Set(firsts(defaults));
  const matched = parameters.filter((parameter) => !isRest(parameter) && defaulted.has(parameter.name));
  must(matched.length === firsts(defaults).length, "X3", "a default is repeated, or has no parameter");
  const given = parameters.filter(({ kind }) => kind.startsWith("positional")).map(({ name }) => defaulted.has(name));
  must(given.every((has, i) => has || !given[i - 1]), "X4", "a parameter with no default follows one with a default");

  checkExpression(body, [new Set(variables)], [], 1);
}

/** `scopes` holds the sets of bound variables, and `allowed` the operators of X7 that may stand here. */
function checkExpression(expression, scopes, allowed, depth) {
  checkExpressionDepth(depth);
  checkOperator(expression);
  const { op, args = [], name, names = [], value: constant } = expression;
  must(distinct(names), "X6", "names repeats a name");
  must(!ARGUMENT_ONLY.includes(op) || allowed.includes(op), "X7", "star, star_star or keyword is out of place");
  if (op === "var") must(scopes.some((scope) => scope.has(name)), "X8", `${name} is not bound`);
  if (op === "attr") must(!name.startsWith("__"), "X9", `the attribute ${name} is not allowed`);
  if (op === "method") must(METHODS.has(name), "X10", `the method ${name} is not allowed`);
  if (constant !== null && typeof constant === "object") must("float" in constant, "X11", "a const is a reference");

  const binds = op === "lambda" || op === "for" || op === "for_each";
  const inner = binds ? [...scopes, new Set(op === "for" ? [name] : names)] : scopes;
  args.forEach((argument, i) => {
    checkExpression(argument, i > 0 || op === "lambda" ? inner : scopes, allowedIn(op, i), depth + 1);
  });
}

function checkOperator({ op, args = [], name, names = [], value: constant }) {
  must(OPERATORS.has(op), "X5", `unknown operator ${op}`);
  const { takes, member } = OPERATORS.get(op);
  must(takes(args.length), "X5", `${op} has the wrong number of args`);
  const present = {
    name: name !== undefined,
    names: names.length > 0 || op === "lambda", // It alone may bind nothing.
    value: constant !== undefined,
  };
  must(Object.entries(present).every(([key, has]) => has === (key === member)), "X5", `${op} has the wrong members`);
}

function allowedIn(op, position) {
  if (op === "tuple" || op === "list") return ["star"];
  return (op === "call" || op === "method") && position > 0 ? ARGUMENT_ONLY : [];
}
