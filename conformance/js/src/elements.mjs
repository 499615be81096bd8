// W5: the bytes of the numbers in a text form's `values`.

import { ELEMENT_SIZES } from "./element-types.mjs";
import { must } from "./errors.mjs";
import { Numeral, isInteger } from "./json.mjs";

// The bias, and the bits of the largest finite element.
const FLOATS = {
  float4_e2m1fn: { bias: 1, largest: 0x07 },
  float6_e2m3fn: { bias: 1, largest: 0x1f },
  float6_e3m2fn: { bias: 3, largest: 0x1f },
  float8_e3m4: { bias: 3, largest: 0x6f },
  float8_e4m3: { bias: 7, largest: 0x77 },
  float8_e4m3b11fnuz: { bias: 11, largest: 0x7f },
  float8_e4m3fn: { bias: 7, largest: 0x7e },
  float8_e4m3fnuz: { bias: 8, largest: 0x7f },
  float8_e5m2: { bias: 15, largest: 0x7b },
  float8_e5m2fnuz: { bias: 16, largest: 0x7f },
  float8_e5m3fnu: { bias: 15, largest: 0xfe },
  float8_e8m0fnu: { bias: 127, largest: 0xfe },
  float16: { bias: 15, largest: 0x7bff, layout: "e5m10" },
  bfloat16: { bias: 127, largest: 0x7f7f, layout: "e8m7" },
  float32: { bias: 127, largest: 0x7f7fffff, layout: "e8m23" },
};

const fits = (condition) => must(condition, "W5", "an item of values does not fit the dtype");
const toDouble = (value) => (value instanceof Numeral ? Number(value.text) : value);

export function pack(values, dtype) {
  return Buffer.concat(
    values.map((value) => {
      const bytes = Buffer.alloc(8);
      fits((typeof value === "boolean") === (dtype === "bool") && !dtype.includes("complex"));
      if (dtype === "float64") bytes.writeDoubleLE(toDouble(value));
      else if (dtype in FLOATS) bytes.writeUInt32LE(floatBits(toDouble(value), dtype));
      else bytes.writeBigUInt64LE(dtype === "bool" ? BigInt(value) : integerBits(value, dtype));
      return bytes.subarray(0, ELEMENT_SIZES[dtype]);
    }),
  );
}

function integerBits(value, dtype) {
  fits(isInteger(value) || Number.isSafeInteger(toDouble(value)));
  const number = BigInt(isInteger(value) ? (value.text ?? value) : toDouble(value));
  const bits = Number(dtype.split("int")[1]);
  fits((dtype.startsWith("u") ? BigInt.asUintN : BigInt.asIntN)(bits, number) === number);
  return BigInt.asUintN(bits, number);
}

function floatBits(number, dtype) {
  const { bias, largest, layout = dtype } = FLOATS[dtype];
  const [exponentBits, mantissaBits] = /e(\d+)m(\d+)/.exec(layout).slice(1).map(Number);
  const [magnitude, unit] = [Math.abs(number), 2 ** mantissaBits];

  // The stored exponent. Subnormals have the spacing of exponent 1, and a type with no mantissa has none.
  let exponent = mantissaBits ? 1 : 0;
  while (2 ** (exponent + 1 - bias) <= magnitude) exponent++;
  const rounded = (exponent - 1) * unit + halfToEven((magnitude / 2 ** (exponent - bias)) * unit);
  const hasNoNaN = exponentBits + mantissaBits < 7;
  fits(rounded >= 0 && (rounded <= largest || hasNoNaN));
  const bits = Math.min(rounded, largest);

  const stored = Math.floor(bits / unit);
  const fraction = (bits % unit) / unit;
  const nearest = stored || !mantissaBits ? (1 + fraction) * 2 ** (stored - bias) : fraction * 2 ** (1 - bias);
  fits(nearest === magnitude || toDigitsOf(nearest, magnitude) === magnitude);

  fits(number >= 0 || !dtype.endsWith("fnu"));
  const isNegative = number < 0 || (Object.is(number, -0) && !dtype.includes("fnu"));
  return isNegative ? bits + 2 ** exponentBits * unit : bits;
}

const halfToEven = (number) => (number % 2 === 0.5 ? Math.floor(number) : Math.round(number));

/** Rounds to as many significant digits as `model` has. `toExponential` alone would round every tie up. */
function toDigitsOf(number, model) {
  const count = model.toExponential().replace(/\.|e.*/g, "").length;
  const [digits, power] = number.toExponential(100).replace(".", "").split("e");
  const isTieAfterEven = /^[02468]50*$/.test(digits.slice(count - 1));
  return Number(isTieAfterEven ? `0.${digits.slice(0, count)}e${Number(power) + 1}` : number.toExponential(count - 1));
}
