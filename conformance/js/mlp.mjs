// Builds an equinox.nn.MLP with no help from Python, saves it, and prints what it makes of one input.

import { write } from "./src/write.mjs";

const [IN, WIDTH, OUT, DEPTH] = [3, 4, 2, 2];
const INPUT = [0.5, -1, 2];

const MLP = "equinox.nn:MLP";
const LINEAR = "equinox.nn:Linear";
const RELU = "jax.nn:relu";
const IDENTITY = "equinox.nn._mlp:_identity";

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

function textForm() {
  const arrays = [];
  const nodes = [];
  const node = (members) => ({ node: nodes.push(members) - 1 });
  const array = (shape, numbers) => {
    const bytes = Buffer.alloc(4 * numbers.length);
    numbers.forEach((number, i) => bytes.writeFloatLE(number, 4 * i));
    return { array: arrays.push({ kind: "jax", dtype: "float32", shape, hex: bytes.toString("hex") }) - 1 };
  };
  const module = (name, children, statics) =>
    node({
      kind: "object",
      class: name,
      fields: Object.entries({ ...children, ...statics }),
      children: Object.keys(children),
    });
  const linear = ({ weight, bias }, i) =>
    module(
      LINEAR,
      { weight: array([bias.length, sizes[i]], weight.flat()), bias: array([bias.length], bias) },
      { in_features: sizes[i], out_features: bias.length, use_bias: true },
    );

  const root = module(
    MLP,
    {
      layers: node({ kind: "tuple", items: layers.map(linear) }),
      activation: { name: RELU },
      final_activation: { name: IDENTITY },
    },
    { use_bias: true, use_final_bias: true, in_size: IN, out_size: OUT, width_size: WIDTH, depth: DEPTH, scan: false },
  );
  return { jaxckpt: 1, names: [MLP, LINEAR, RELU, IDENTITY], arrays, graph: { root, nodes } };
}

if (process.argv.length !== 3) {
  console.error("usage: node mlp.mjs OUT.jaxckpt");
  process.exit(2);
}
write(textForm(), process.argv[2]);
console.log(JSON.stringify({ input: INPUT, output: forward(INPUT) }));
