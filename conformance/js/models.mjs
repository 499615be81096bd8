// Graphs of Equinox and Optax objects, from weights and a description. docs/writing-models.md explains them.

const MLP = "equinox.nn:MLP";
const LINEAR = "equinox.nn:Linear";
const IDENTITY = "equinox.nn._mlp:_identity";

/** Collects a text form. Each method adds one thing, and returns the value that refers to it. */
class Builder {
  arrays = [];
  nodes = [];
  names = new Set();

  array({ dtype, shape, hex }) {
    return { array: this.arrays.push({ kind: "jax", dtype, shape, hex }) - 1 };
  }

  node(members) {
    if (members.class) this.names.add(members.class);
    return { node: this.nodes.push(members) - 1 };
  }

  name(name) {
    this.names.add(name);
    return { name };
  }

  module(name, children, statics) {
    const fields = Object.entries({ ...children, ...statics });
    return this.node({ kind: "object", class: name, fields, children: Object.keys(children) });
  }
}

function mlp(builder, { sizes, activation, use_bias }, weights) {
  const layers = sizes.slice(1).map((out_features, i) =>
    builder.module(
      LINEAR,
      {
        weight: builder.array(weights[`layers.${i}.weight`]),
        bias: use_bias ? builder.array(weights[`layers.${i}.bias`]) : null,
      },
      { in_features: sizes[i], out_features, use_bias },
    ),
  );
  const shape = { in_size: sizes[0], out_size: sizes.at(-1), width_size: sizes[1], depth: sizes.length - 2 };
  return builder.module(
    MLP,
    {
      layers: builder.node({ kind: "tuple", items: layers }),
      activation: builder.name(`jax.nn:${activation}`),
      final_activation: builder.name(IDENTITY),
    },
    { use_bias, use_final_bias: use_bias, ...shape, scan: false },
  );
}

function adam(builder, { count, parameters }, weights) {
  const moment = (name) =>
    builder.node({ kind: "dict", items: parameters.map((key) => [key, builder.array(weights[`${name}.${key}`])]) });
  const bytes = Buffer.alloc(4);
  bytes.writeInt32LE(count);
  const steps = builder.array({ dtype: "int32", shape: [], hex: bytes.toString("hex") });
  const fields = Object.entries({ count: steps, mu: moment("mu"), nu: moment("nu") });
  const items = [
    builder.node({ kind: "namedtuple", class: "optax:ScaleByAdamState", fields }),
    builder.node({ kind: "namedtuple", class: "optax:EmptyState", fields: [] }),
  ];
  return builder.node({ kind: "tuple", items });
}

export const MODELS = { mlp, adam };

/** The text form of a model. `weights` maps names to arrays, each with `dtype`, `shape` and `hex`. */
export function build(model, description, weights) {
  const builder = new Builder();
  const root = MODELS[model](builder, description, weights);
  return { jaxckpt: 1, names: [...builder.names], arrays: builder.arrays, graph: { root, nodes: builder.nodes } };
}
