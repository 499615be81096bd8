// The table of node kinds under Graph.

import { EXPRESSION, PARAMETER } from "./expressions.mjs";
import * as t from "./tables.mjs";
import { PICKS, ROUTE } from "./treedefs.mjs";
import { base64, codePoint, floatText, largeInteger, value } from "./values.mjs";

const items = t.list(value);
const entries = t.list(t.pair(value, value));
const named = (type) => t.list(t.pair(t.string, type));
const fields = named(value);
const strings = t.list(t.string);

const MEMBERS = {
  int: { hex: largeInteger },
  complex: { real: floatText, imag: floatText },
  bytes: { base64 },
  code_points: { points: t.list(codePoint) },
  marker: {},
  skipped: {},
  list: { items },
  tuple: { items },
  set: { items },
  frozenset: { items },
  dict: { items: entries },
  ordered_dict: { items: entries },
  default_dict: { items: entries, factory: value },
  namedtuple: { class: t.text, fields, "attributes?": fields },
  object: {
    class: t.text,
    "fields?": fields,
    "attributes?": fields,
    "unset?": strings,
    "base?": value,
    "aliased?": t.boolean,
    "from_class?": strings,
    "children?": t.list(ROUTE),
    "keys?": named(t.either(t.string, t.integer)),
    "through?": t.text,
    "singleton?": t.text,
    "same_as?": t.text,
    "overrides?": strings,
    "setstate?": t.oneOf("optional", "required"),
    "state?": value,
    "places?": named(PICKS),
    "subclass?": value,
  },
  enum: { class: t.text, members: strings, "bits?": t.count },
  pytree: { class: t.text, items: entries, aux: value },
  custom: { class: t.text, version: t.count, state: value },
  codec: { codec: t.string, fields },
  lambda: {
    parameters: t.list(PARAMETER),
    body: EXPRESSION,
    "captures?": fields,
    "defaults?": fields,
    "shared?": named(t.positive),
  },
  closure: {
    site: t.text,
    "fingerprint?": t.hexDigits(16),
    "alone?": t.boolean,
    "cells?": fields,
    "defaults?": fields,
    "attributes?": fields,
    "unset?": strings,
    "imports?": named(t.text),
    "shared?": named(t.positive),
    "globals?": named(t.text),
  },
};

const KINDS = new Map(Object.entries(MEMBERS).map(([kind, table]) => [kind, t.record({ kind: t.string, ...table })]));
const NODE = (node) => (KINDS.has(node?.kind) ? KINDS.get(node.kind)(node) : " is not a node of a known kind");

export const GRAPH = t.record({ root: value, nodes: t.list(NODE), "programs?": t.list(t.anything), "source?": t.anything });
