// The text form. It comes in with `hex` or `values`, and goes out with `hex`.

import { ARRAY_MEMBERS } from "./arrays.mjs";
import { byteSize, product } from "./element-types.mjs";
import { pack } from "./elements.mjs";
import { must } from "./errors.mjs";
import { FEATURES } from "./features.mjs";
import { Numeral, isInteger, isObject } from "./json.mjs";
import { COMMON_MEMBERS, checkCommonMembers } from "./manifest.mjs";
import { conform, integer, list, matching, record, string, such } from "./tables.mjs";

const element = such("a boolean or a number", (v) => ["boolean", "number"].includes(typeof v) || v instanceof Numeral);

const TEXT_FORM = record({
  ...COMMON_MEMBERS,
  jaxckpt: integer,
  "features?": list(string),
  arrays: list(
    record({ ...ARRAY_MEMBERS, "path?": string, "hex?": matching(/^[0-9a-fA-F]*$/), "values?": list(element) }),
  ),
});

const ENCODINGS = [
  { begins: /^0000/, width: 4, read: "readUInt32BE" },
  { begins: /^(fffe|..00)0000/, width: 4, read: "readUInt32LE" },
  { begins: /^(feff|00)/, width: 2, read: "readUInt16BE" },
  { begins: /^(fffe|..00)/, width: 2, read: "readUInt16LE" },
];

export function toTextForm({ features, parts, arrays, ...common }, contents) {
  const withHex = ({ shards, ...array }, index) => ({ ...array, hex: contents[index].toString("hex") });
  return { jaxckpt: 1, ...common, arrays: arrays.map(withHex) };
}

/** JSON begins with an ASCII character, so its zeros, or a byte order mark, tell its encoding. */
export function toUtf8(bytes) {
  const start = bytes.toString("hex", 0, 4);
  const encoding = ENCODINGS.find(({ begins }) => begins.test(start));
  if (!encoding) return start.startsWith("efbbbf") ? bytes.subarray(3) : bytes;
  const { width, read } = encoding;
  must(bytes.length % width === 0, "J1", "the text ends inside a character");
  const units = Array.from({ length: bytes.length / width }, (_, index) => bytes[read](index * width));
  const isCharacter = (unit) => width === 2 || (unit <= 0x10ffff && (unit < 0xd800 || unit > 0xdfff));
  must(units.every(isCharacter), "J1", "the text is not UTF-32");
  const decoded = units.map((unit) => String.fromCodePoint(unit)).join("");
  must(decoded.isWellFormed(), "J1", "the text is not UTF-16");
  return Buffer.from(decoded.replace(/^\ufeff/, ""));
}

/** Checks all but the graph. Returns the `members` that go into a manifest, and each array's bytes. */
export function fromTextForm(text) {
  must(isObject(text) && "jaxckpt" in text, "W1", "not the text form of a checkpoint");
  must(text.jaxckpt === 1 || !isInteger(text.jaxckpt), "W2", "the format version is not 1");
  const listed = Array.isArray(text.features) && text.features.every((name) => typeof name === "string") ? text.features : [];
  for (const feature of listed) must(FEATURES.graph.includes(feature), "W6", `unknown graph feature ${feature}`);
  conform(text, TEXT_FORM, "W3", "text");
  must(text.arrays.every((array) => "hex" in array !== "values" in array), "W3", "an array needs hex or values");
  checkCommonMembers(text);
  const { jaxckpt, features, arrays, ...common } = text;
  const contents = arrays.map(({ dtype, shape, hex, values }) => {
    if (values) {
      must(values.length === product(shape), "W4", "values does not match the shape");
      return pack(values, dtype);
    }
    must(hex.length === 2 * byteSize(dtype, shape), "W4", "hex does not match the shape");
    return Buffer.from(hex, "hex");
  });
  return { members: { ...common, arrays: arrays.map(({ path, hex, values, ...array }) => array) }, contents };
}
