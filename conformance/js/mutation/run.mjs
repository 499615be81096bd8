// Puts one bug at a time into src/, runs the cases until one fails, and lists the bugs that none catches.
// usage: node run.mjs [REPORT]    With the output of an earlier run, only its survivors are tried.

import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import vm from "node:vm";
import { SOURCES, compile, link, traced } from "./modules.mjs";
import { mutantsOf } from "./mutants.mjs";

const CASES = fileURLToPath(new URL("../../cases/", import.meta.url));
const scratch = fs.mkdtempSync(join(tmpdir(), "jaxckpt-mutation-"));
process.on("exit", () => fs.rmSync(scratch, { recursive: true }));

const compiled = new Map([...SOURCES].map(([name, source]) => [name, compile(source)]));
const sound = link(compiled);
const cpuMilliseconds = () => (process.cpuUsage().user + process.cpuUsage().system) / 1000;

function expanded(name, expand = {}) {
  let text = fs.readFileSync(join(CASES, name), "latin1");
  for (const [marker, [piece, times]] of Object.entries(expand)) {
    const bytes = Buffer.from(piece).toString("latin1");
    text = text.replaceAll(marker, () => Array.from({ length: times }, (_, i) => bytes.replace("#", i + 1)).join(""));
  }
  return Buffer.from(text, "latin1");
}

/** The tests of one case. Each gives what the runner would see of an implementation. */
function testsOf({ id, file, expected, error, expand, features }, index) {
  const path = expand ? join(scratch, `${index}`) : join(CASES, file);
  if (expand) fs.writeFileSync(path, expanded(file, expand));
  const read = ({ read, readText, stringify }) => stringify((features.includes("text") ? readText : read)(path));
  const request = expected && expanded(expected, expand);
  const write = ({ write, parse }) => {
    const value = parse(request);
    const written = join(scratch, "written");
    for (const array of value.arrays) delete array.path;
    fs.rmSync(written, { force: true });
    write(value, written);
    return sound.stringify(sound.read(written));
  };
  return (expected ? [read, write] : [read]).map((run) => ({ id, error, run }));
}

function outcome(test, implementation) {
  try {
    return test(implementation);
  } catch (error) {
    return error instanceof implementation.FormatError ? error.code : "other";
  }
}

/** Only time on the processor counts as a hang, so that a busy machine does not raise the score. */
function withDeadline(action, milliseconds) {
  globalThis.action = action;
  for (let timeout = Math.ceil(milliseconds); ; timeout *= 2) {
    const start = cpuMilliseconds();
    try {
      return vm.runInThisContext("action()", { timeout });
    } catch (error) {
      if (error.code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
      if (cpuMilliseconds() - start > milliseconds / 2) return "hang";
    }
  }
}

// The sound implementation passes the suite, so its answers stand for the expected ones.
const tracing = new Map([...SOURCES].map(([name, source]) => [name, traced(source, name)]));
const atImport = (globalThis.reached = new Set());
const watched = link(new Map([...tracing].map(([name, { text }]) => [name, compile(text)])));
const { cases } = JSON.parse(fs.readFileSync(join(CASES, "index.json")));
const tests = cases.filter(({ large }) => !large).flatMap(testsOf).map(({ id, error, run }) => {
  const reached = (globalThis.reached = new Set());
  const start = cpuMilliseconds();
  const answer = outcome(run, watched);
  if (error ? answer !== error : !answer.startsWith("{")) throw new Error(`${id} gives ${answer} with no mutation`);
  return { run, reached, answer, cost: cpuMilliseconds() - start };
});
tests.sort((a, b) => a.cost - b.cost);

function survives(name, { start, end, text }) {
  const source = SOURCES.get(name);
  const modules = new Map(compiled).set(name, compile(source.slice(0, start) + text + source.slice(end)));
  let mutant;
  try {
    mutant = link(modules);
  } catch {
    return false;
  }
  const inside = tracing.get(name).functions.findLast((each) => each.start <= start && end <= each.end);
  const relevant = tests.filter(({ reached }) => !inside || atImport.has(inside.id) || reached.has(inside.id));
  for (let at = 0; at < relevant.length; at += 16) {
    const batch = relevant.slice(at, at + 16);
    const passes = () => batch.every(({ run, answer }) => outcome(run, mutant) === answer);
    if (withDeadline(passes, batch.reduce((total, { cost }) => total + 5 * cost, 500)) !== true) return false;
  }
  return true;
}

const withoutLineNumber = (line) => line.replace(/:\d+/, "");
const report = process.argv[2] && fs.readFileSync(process.argv[2], "utf8");
const earlier = report && new Set(report.split("\n").map(withoutLineNumber));
const brief = (text) => text.replace(/\s+/g, " ").slice(0, 150);
let [total, survivors] = [0, 0];
for (const [name, source] of SOURCES) {
  for (const mutant of mutantsOf(source)) {
    const change = `${brief(source.slice(mutant.start, mutant.end))}  ->  ${brief(mutant.text)}`;
    const line = `${name.slice(2)}:${mutant.line}  ${change}`;
    total++;
    if ((earlier && !earlier.has(withoutLineNumber(line))) || !survives(name, mutant)) continue;
    survivors++;
    console.log(line);
  }
}
console.log(`${total - survivors} of ${total} mutants caught (${(100 - (100 * survivors) / total).toFixed(1)}%)`);
