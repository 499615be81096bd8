import { PREAMBLE, trailerFor } from "./container.mjs";
import { graphFeaturesUsed, withoutExtendedDefaults } from "./features.mjs";
import { replaceFile } from "./files.mjs";
import { checkGraph } from "./graph.mjs";
import { stringify } from "./json.mjs";
import { layOut } from "./layout.mjs";
import { fromTextForm } from "./text-form.mjs";

/** Writes a text form as one file of raw blocks. Nothing is written unless it passes the reader's checks. */
export function write(text, path) {
  const { members, contents } = fromTextForm(text);
  const paths = checkGraph(members);
  const used = graphFeaturesUsed(members);
  const { root, nodes, programs, ...source } = members.graph;
  const { shards, pieces } = layOut(contents);
  const manifest = Buffer.from(
    stringify({
      features: used.length ? { graph: used } : {},
      ...members,
      graph: { root, nodes: nodes.map(withoutExtendedDefaults), ...(programs?.length ? { programs } : {}), ...source },
      arrays: members.arrays.map((array, index) => ({ path: paths[index], ...array, shards: shards[index] })),
    }),
  );
  replaceFile(path, Buffer.concat([PREAMBLE, ...pieces, manifest, trailerFor(manifest)]));
}
