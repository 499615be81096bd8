import { isObject } from "./json.mjs";
import { count, record, such, text } from "./tables.mjs";

const DECIMAL = /^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$/;
// Every exponent bit is set, and the mantissa is not zero.
const NAN = /^nan:[7f]ff(?!0{13})[0-9a-f]{13}$/;
// 2^53 is 0x2 and then 13 digits.
const LARGE_INTEGER = /^-?0x([2-9a-f]|[1-9a-f][0-9a-f])[0-9a-f]{13}[0-9a-f]*$/;

const stringSuch = (description, test) => such(description, (value) => typeof value === "string" && test(value));

export const floatText = stringSuch("a float text", (spelling) =>
  DECIMAL.test(spelling) ? Number.isFinite(Number(spelling)) : /^-?inf$/.test(spelling) || NAN.test(spelling),
);
export const largeInteger = stringSuch("the hex of a large integer", (hex) => LARGE_INTEGER.test(hex));
export const base64 = stringSuch("canonical base64", (s) => Buffer.from(s, "base64").toString("base64") === s);
export const codePoint = such("a code point", (point) => Number.isInteger(point) && point >= 0 && point <= 0x10ffff);

const tagged = record({ "float?": floatText, "array?": count, "node?": count, "name?": text });

export function value(item) {
  if (item === null || typeof item === "boolean" || typeof item === "string" || Number.isSafeInteger(item)) return;
  return isObject(item) && Object.keys(item).length === 1 ? tagged(item) : " is not a value";
}

export const isNaNValue = (item) => item?.float?.startsWith("nan:") ?? false;
