// The types in SPEC.md's tables. A type is a function that returns what is wrong with a value, if anything.

import { FormatError } from "./errors.mjs";
import { isObject } from "./json.mjs";

export function conform(value, type, rule, subject) {
  const fault = type(value);
  if (fault) throw new FormatError(rule, subject + fault);
}

export const such = (description, test) => (value) => (test(value) ? undefined : ` is not ${description}`);

export const anything = () => undefined;
export const boolean = such("a boolean", (value) => typeof value === "boolean");
export const string = such("a string", (value) => typeof value === "string");
export const text = such("a non-empty string", (value) => typeof value === "string" && value !== "");
export const integer = such("a safe integer", Number.isSafeInteger);
export const count = such("a count", (value) => Number.isSafeInteger(value) && value >= 0);
export const positive = such("a positive", (value) => Number.isSafeInteger(value) && value > 0);

export const matching = (pattern) => such(`of the form ${pattern}`, (v) => typeof v === "string" && pattern.test(v));
export const hexDigits = (length) => matching(new RegExp(`^[0-9a-f]{${length}}$`));
export const oneOf = (...choices) => such(`one of ${choices.join(", ")}`, (value) => choices.includes(value));
export const either = (first, second) => (value) => first(value) && second(value);

const within = (place, fault) => fault && `.${place}${fault}`;

export const list = (type) => (value) => {
  if (!Array.isArray(value)) return " is not a list";
  for (let index = 0; index < value.length; index++) {
    const fault = type(value[index]);
    if (fault) return within(index, fault);
  }
};

export const nonEmpty = (type) => (value) => type(value) ?? (value.length ? undefined : " is empty");

export const pair = (first, second) => (value) => {
  if (!Array.isArray(value) || value.length !== 2) return " is not a pair";
  return within(0, first(value[0])) ?? within(1, second(value[1]));
};

export const objectOf = (type) => (value) => {
  if (!isObject(value)) return " is not an object";
  for (const name in value) {
    const fault = type(value[name]);
    if (fault) return within(name, fault);
  }
};

/** An object with these members and no others. As in SPEC.md, `?` marks those that may be left out. */
export function record(table) {
  const types = new Map(Object.entries(table).map(([name, type]) => [name.replace("?", ""), type]));
  const required = Object.keys(table).filter((name) => !name.endsWith("?"));
  return (value) => {
    if (!isObject(value)) return " is not an object";
    for (const name of required) if (value[name] === undefined) return ` lacks ${name}`;
    for (const name in value) {
      const fault = types.has(name) ? types.get(name)(value[name]) : " is not a known member";
      if (fault) return within(name, fault);
    }
  };
}
