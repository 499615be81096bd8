// Builds an equinox.nn.MLP with no help from Python, saves it, and prints what it makes of one input.

import { build } from "./models.mjs";
import { write } from "./src/write.mjs";

const [IN, WIDTH, OUT, DEPTH] = [3, 4, 2, 2];
const INPUT = [0.5, -1, 2];

// Small multiples of 1/8 keep every sum exact in float32, so Python must get the very same output.
let seed = 1;
const draw = () => (((seed = (seed * 48271) % 2147483647) % 17) - 8) / 8;
const times = (length, make) => Array.from({ length }, make);

const sizes = [IN, ...times(DEPTH, () => WIDTH), OUT];
const layers = sizes.slice(1).map((rows, i) => ({
  weight: times(rows, () => times(sizes[i], draw)),
  bias: times(rows, draw),
}));

function forward(input) {
  return layers.reduce((x, { weight, bias }, i) => {
    const y = weight.map((row, r) => row.reduce((total, w, c) => total + w * x[c], bias[r]));
    return i < DEPTH ? y.map((unit) => Math.max(unit, 0)) : y;
  }, input);
}

function array(shape, numbers) {
  const bytes = Buffer.alloc(4 * numbers.length);
  numbers.forEach((number, i) => bytes.writeFloatLE(number, 4 * i));
  return { dtype: "float32", shape, hex: bytes.toString("hex") };
}

const weights = Object.fromEntries(
  layers.flatMap(({ weight, bias }, i) => [
    [`layers.${i}.weight`, array([bias.length, sizes[i]], weight.flat())],
    [`layers.${i}.bias`, array([bias.length], bias)],
  ]),
);

if (process.argv.length !== 3) {
  console.error("usage: node mlp.mjs OUT.jaxckpt");
  process.exit(2);
}
write(build("mlp", { sizes, activation: "relu", use_bias: true }, weights), process.argv[2]);
console.log(JSON.stringify({ input: INPUT, output: forward(INPUT) }));
