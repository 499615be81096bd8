// The full check, in the stages of "Errors and their order".

import { assemble, checkStorage } from "./arrays.mjs";
import { readContainer } from "./container.mjs";
import { locate, withPart } from "./directories.mjs";
import { must } from "./errors.mjs";
import { checkImplemented, checkListed, checkListedOnce, graphFeaturesUsed, storageFeaturesUsed } from "./features.mjs";
import { withFile } from "./files.mjs";
import { checkGraph } from "./graph.mjs";
import { parse } from "./json.mjs";
import { checkLayout, readBlobs } from "./layout.mjs";
import { MANIFEST, checkCommonMembers } from "./manifest.mjs";
import { conform } from "./tables.mjs";
import { fromTextForm, toTextForm, toUtf8 } from "./text-form.mjs";

/** The text form of the checkpoint at `path`, a file or a directory. */
export const read = (path) => readWith(path, checkGraphStages);

/** Its arrays alone, whatever its graph holds. */
export const readArrays = (path) => readWith(path, () => {}).arrays;

/** The same for a file that holds a text form. */
export function readText(path) {
  const { members, contents } = fromTextForm(parse(toUtf8(withFile(path, (file) => file.read(0, file.size)))));
  const paths = checkGraph(members);
  return toTextForm({ ...members, arrays: members.arrays.map((array, i) => ({ path: paths[i], ...array })) }, contents);
}

function checkGraphStages(manifest) {
  checkImplemented(manifest, "graph", "F2");
  const paths = checkGraph(manifest);
  must(manifest.arrays.every(({ path }, index) => path === paths[index]), "P1", "an array's path is not its first");
  checkListed(graphFeaturesUsed(manifest), manifest.features.graph, "F5");
}

function readWith(path, graphStages) {
  const { container, directory } = locate(path);
  return withFile(container, (file) => {
    // 1. Container, 2. JSON
    const { bytes, start } = readContainer(file);
    const manifest = parse(bytes);

    // 3. Manifest
    checkImplemented(manifest, "storage", "F1");
    conform(manifest, MANIFEST, "M1-M3", "manifest");
    const { features, arrays, parts } = manifest;
    checkListedOnce(features);

    // 4. Arrays
    checkCommonMembers(manifest);
    checkStorage(arrays);
    const blobsByFile = checkLayout(manifest, start);
    checkListed(storageFeaturesUsed(manifest), features.storage, "F4");

    // 5. Graph features, 6. Graph
    graphStages(manifest);

    // 7. Bytes
    const readFile = (blobs, index) =>
      parts ? withPart(directory, parts, index, (part) => readBlobs(part, blobs)) : readBlobs(file, blobs);
    const decoded = new Map(blobsByFile.flatMap(readFile));
    return toTextForm(manifest, arrays.map((array) => assemble(array, decoded)));
  });
}
