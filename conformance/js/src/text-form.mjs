// The text form, with `hex` for every array.

import { ARRAY_MEMBERS } from "./arrays.mjs";
import { byteSize } from "./element-types.mjs";
import { must } from "./errors.mjs";
import { Numeral, isObject } from "./json.mjs";
import { COMMON_MEMBERS, checkCommonMembers } from "./manifest.mjs";
import { conform, integer, list, matching, record, string } from "./tables.mjs";

const TEXT_FORM = record({
  ...COMMON_MEMBERS,
  jaxckpt: integer,
  arrays: list(record({ ...ARRAY_MEMBERS, "path?": string, hex: matching(/^[0-9a-fA-F]*$/) })),
});

const isInteger = (value) => Number.isInteger(value) || (value instanceof Numeral && !/[.eE]/.test(value.text));

export function toTextForm({ features, parts, arrays, ...common }, contents) {
  const withHex = ({ shards, ...array }, index) => ({ ...array, hex: contents[index].toString("hex") });
  return { jaxckpt: 1, ...common, arrays: arrays.map(withHex) };
}

/** Checks all but the graph. Returns the `members` that go into a manifest, and each array's bytes. */
export function fromTextForm(text) {
  must(isObject(text) && "jaxckpt" in text, "W1", "not the text form of a checkpoint");
  must(text.jaxckpt === 1 || !isInteger(text.jaxckpt), "W2", "the format version is not 1");
  conform(text, TEXT_FORM, "W3", "text");
  checkCommonMembers(text);
  const { jaxckpt, arrays, ...common } = text;
  const contents = arrays.map(({ dtype, shape, hex }) => {
    must(hex.length === 2 * byteSize(dtype, shape), "W4", "hex does not match the shape");
    return Buffer.from(hex, "hex");
  });
  return { members: { ...common, arrays: arrays.map(({ path, hex, ...array }) => array) }, contents };
}
