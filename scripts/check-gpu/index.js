/** `npm run check:gpu`: tests and measures this machine's GPU, and writes one report. */
const { mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const path = require('node:path');
const { parseArgs } = require('node:util');
const { render, verdictOf } = require('./report');
const { runProgram } = require('./run-program');
const { build, doctor, GPU_STEPS, stepsFor } = require('./steps');

const DEFAULT_MINUTES = 7.5;
const MAX_MINUTES = 24 * 60;

/** One step may take this share of the whole time, so that a hang leaves time for the others. */
const STEP_SHARE = 0.45;

const STEP_NAMES = GPU_STEPS.map(({ name }) => name);

const USAGE = `Usage: npm run check:gpu -- [options] [step...]

Steps, all by default: ${STEP_NAMES.join(', ')}. doctor always runs first.

  --report FILE  Where to write the report (gpu-report.md)
  --minutes N    Stop after this long (${DEFAULT_MINUTES})
  --skip-build   Use dist/ and out/ as they are

Exit codes: 0 passed, 1 a step failed or ran out of time, 2 wrong usage, 3 no GPU.`;

function readOptions() {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      report: { type: 'string', default: 'gpu-report.md' },
      minutes: { type: 'string', default: String(DEFAULT_MINUTES) },
      'skip-build': { type: 'boolean' },
      help: { type: 'boolean', short: 'h' },
    },
  });
  const minutes = Number(values.minutes);
  if (!(minutes > 0 && minutes <= MAX_MINUTES)) {
    throw new Error(
      `--minutes must be above 0 and at most ${MAX_MINUTES}, not '${values.minutes}'.`,
    );
  }
  const unknown = positionals.find((name) => !STEP_NAMES.includes(name));
  if (unknown !== undefined) throw new Error(`There is no step '${unknown}'.`);

  const selected = positionals.length > 0 ? positionals : STEP_NAMES;
  const report = path.resolve(values.report);
  return { help: values.help, report, minutes, selected, skipBuild: values['skip-build'] };
}

async function runStep(step, { machine, scratch, timeLimit }) {
  const start = Date.now();
  const run = (command, env) => runProgram(command, { env, deadline: start + timeLimit });
  let result;
  try {
    result = await step.run({ machine, scratch, run });
  } catch (error) {
    const status = error.timedOut ? 'out of time' : 'failed';
    result = { status, summary: error.message, output: error.output };
  }
  return { title: step.title, seconds: Math.round((Date.now() - start) / 1000), ...result };
}

async function check({ report, minutes, selected, skipBuild }, scratch) {
  const budget = minutes * 60_000;
  const deadline = Date.now() + budget;
  const state = { machine: undefined, results: [], finished: false };
  // After every step, so that a run that is killed still leaves what it found.
  const save = () => writeFileSync(report, render(state));
  save();

  const perform = async (step) => {
    process.stdout.write(`${step.title}: `);
    const timeLimit = Math.min(budget * STEP_SHARE, deadline - Date.now());
    const result = await runStep(step, { machine: state.machine, scratch, timeLimit });
    console.log(`${result.status} (${result.seconds} s). ${result.summary}`);
    state.results.push(result);
    save();
    return result;
  };

  if (skipBuild || (await perform(build)).status === 'passed') {
    state.machine = (await perform(doctor)).machine;
  }
  if (state.machine) {
    const notAsked = () => ({ status: 'skipped', summary: 'It was not asked for.' });
    for (const step of stepsFor(state.machine)) {
      await perform(selected.includes(step.name) ? step : { ...step, run: notAsked });
    }
  }
  state.finished = true;
  save();

  const { text, exitCode } = verdictOf(state);
  console.log(`\n${text}\nThe report is ${report}`);
  return exitCode;
}

async function main() {
  let options;
  try {
    options = readOptions();
    if (!options.help) writeFileSync(options.report, '');
  } catch (error) {
    console.error(`${error.message}\n\n${USAGE}`);
    return 2;
  }
  if (options.help) {
    console.log(USAGE);
    return 0;
  }

  const scratch = mkdtempSync(path.join(tmpdir(), 'module-device-'));
  process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));
  // Through `exit`, so that the step's processes and the scratch folder go too.
  process.on('SIGINT', () => process.exit(130));
  process.on('SIGTERM', () => process.exit(143));
  return check(options, scratch);
}

main().then((exitCode) => (process.exitCode = exitCode));
