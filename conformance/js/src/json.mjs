// JSON.parse will not do: it hides repeated members and lone surrogates, and cannot tell 1 from 1.0.

import { FormatError, must } from "./errors.mjs";

// Far beyond what Z1 and Z11 allow, and well within the call stack.
const MAX_NESTING = 512;
const NUMBER = /-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?/y;
const UNESCAPED = /[^"\\\x00-\x1f]*/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})/y;
const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** A number that is not a safe integer. It keeps its spelling, so metadata survives exactly. */
export class Numeral {
  constructor(text) {
    this.text = text;
  }
}

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Numeral);

export const isInteger = (value) =>
  Number.isInteger(value) || (value instanceof Numeral && !/[.eE]/.test(value.text));

export function parse(bytes) {
  let text;
  try {
    text = UTF8.decode(bytes);
  } catch {
    throw new FormatError("J1", "not UTF-8");
  }
  const parser = new Parser(text);
  const value = parser.value(0);
  if (parser.peek() !== undefined) parser.unexpected();
  return value;
}

export function stringify(value) {
  if (value instanceof Numeral) return value.text;
  if (Array.isArray(value)) return `[${value.map(stringify).join()}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members = Object.entries(value).map(([name, item]) => `${JSON.stringify(name)}:${stringify(item)}`);
  return `{${members.join()}}`;
}

class Parser {
  at = 0;

  constructor(text) {
    this.text = text;
  }

  unexpected() {
    throw new FormatError("J1", `not JSON at character ${this.at}`);
  }

  peek() {
    for (; ; this.at++) {
      const next = this.text[this.at];
      if (next !== " " && next !== "\n" && next !== "\r" && next !== "\t") return next;
    }
  }

  accept(character) {
    const found = this.peek() === character;
    if (found) this.at++;
    return found;
  }

  expect(character) {
    if (!this.accept(character)) this.unexpected();
  }

  skip(pattern) {
    pattern.lastIndex = this.at;
    if (!pattern.test(this.text)) this.unexpected();
    this.at = pattern.lastIndex;
  }

  value(depth) {
    must(depth <= MAX_NESTING, "Z1", "the JSON is nested too deeply");
    switch (this.peek()) {
      case "{": return this.object(depth);
      case "[": return this.list(depth);
      case '"': return this.string();
      case "t": return this.word(true);
      case "f": return this.word(false);
      case "n": return this.word(null);
      default: return this.number();
    }
  }

  object(depth) {
    const object = {};
    this.expect("{");
    if (this.accept("}")) return object;
    do {
      const name = this.string();
      must(!Object.hasOwn(object, name), "J2", "an object repeats a member");
      this.expect(":");
      const value = this.value(depth + 1);
      // Assigning to this one name would set the prototype instead.
      if (name === "__proto__") Object.defineProperty(object, name, { value, enumerable: true });
      else object[name] = value;
    } while (this.accept(","));
    this.expect("}");
    return object;
  }

  list(depth) {
    const list = [];
    this.expect("[");
    if (this.accept("]")) return list;
    do list.push(this.value(depth + 1));
    while (this.accept(","));
    this.expect("]");
    return list;
  }

  string() {
    this.expect('"');
    const start = this.at;
    let escaped = false;
    for (this.skip(UNESCAPED); this.text[this.at] !== '"'; this.skip(UNESCAPED)) {
      this.skip(ESCAPE);
      escaped = true;
    }
    const body = this.text.slice(start, this.at++);
    if (!escaped) return body;
    const string = JSON.parse(`"${body}"`);
    must(string.isWellFormed(), "J3", "a string has an unpaired surrogate");
    return string;
  }

  word(value) {
    if (!this.text.startsWith(String(value), this.at)) this.unexpected();
    this.at += String(value).length;
    return value;
  }

  number() {
    NUMBER.lastIndex = this.at;
    const [text, fraction, exponent] = NUMBER.exec(this.text) ?? this.unexpected();
    this.at += text.length;
    const number = Number(text);
    must(Number.isFinite(number), "J4", "a number rounds to infinity");
    if (fraction || exponent || !Number.isSafeInteger(number)) return new Numeral(text);
    return number === 0 ? 0 : number; // The integer -0 is 0.
  }
}
