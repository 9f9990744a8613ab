/** The report of `check:gpu`, as Markdown that is safe to send to someone else. */
const os = require('node:os');
const { stripVTControlCharacters } = require('node:util');
const { ROOT } = require('./run-program');

const MAX_OUTPUT = 30_000;
const SECRET_NAME = /TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY/i;

/** A shorter value, such as `1` or `root`, would also match text that has nothing to do with it. */
const SHORTEST_PRIVATE_VALUE = 5;

/** Takes out what names the user or the machine, and the values of variables that hold secrets. */
function redact(text, env = process.env) {
  const secrets = Object.keys(env).filter((name) => SECRET_NAME.test(name));
  const replacements = [
    [ROOT, '.'],
    [env.HOME ?? os.homedir(), '~'],
    ...secrets.map((name) => [env[name], '<secret>']),
    [os.hostname(), '<host>'],
    [env.USER ?? env.USERNAME ?? '', '<user>'],
  ]
    .filter(([value]) => value.length >= SHORTEST_PRIVATE_VALUE)
    // The longest first, since the project's path may hold the home's, and that the user's name.
    .sort(([a], [b]) => b.length - a.length);

  let safe = stripVTControlCharacters(text).replace(/(\w+:\/\/)[^\s/@]+@/g, '$1<secret>@');
  for (const [value, replacement] of replacements) safe = safe.replaceAll(value, replacement);
  return safe.replace(/(\b\w:)?[/\\]+(home|Users)[/\\]+[^/\\\s]+/g, '~');
}

/** The names of the devices that were tested. One that is not hardware says so. */
function placesOf({ driver, gpus, webgpu }) {
  const places = gpus.slice(0, 1).map(({ name }) => {
    return driver.simulated ? `the simulator (${name}), not on a GPU` : name;
  });
  if (!webgpu?.adapter) return places;
  const { name, isSoftware } = webgpu.adapter;
  return [
    ...places,
    isSoftware ? `a software adapter (${name}), not on a GPU` : `${name} (WebGPU)`,
  ];
}

function verdictOf({ machine, results, finished }) {
  if (!finished) {
    return { exitCode: 1, text: 'UNFINISHED: the run was stopped, or is still going.' };
  }
  const places = machine ? placesOf(machine) : [];
  if (machine?.addon.loaded && places.length === 0) {
    return { exitCode: 3, text: 'NO GPU: nothing was tested.' };
  }

  const titles = (...statuses) =>
    results.filter(({ status }) => statuses.includes(status)).map(({ title }) => title);
  const [failed, skipped] = [titles('failed', 'out of time'), titles('skipped')];
  const where = places.length > 0 ? ` on ${places.join(', and on ')}` : '';
  if (failed.length > 0) return { exitCode: 1, text: `FAILED${where}: ${failed.join('; ')}.` };
  const gaps = skipped.length > 0 ? ` Skipped: ${skipped.join('; ')}.` : '';
  return { exitCode: 0, text: `PASSED${where}.${gaps}` };
}

function describeMachine(machine) {
  const gibibytes = (bytes) => `${(bytes / 2 ** 30).toFixed(1)} GiB`;
  const processor = os.cpus()[0]?.model ?? 'An unknown processor';
  const lines = [
    `Node ${process.versions.node} on ${os.type()} ${os.release()}, ${os.arch()}`,
    `${processor}, ${os.availableParallelism()} threads, ${gibibytes(os.totalmem())}`,
  ];
  if (machine) {
    const { version, driver, gpus, webgpu } = machine;
    lines.unshift(`module-device ${version}`);
    if (driver?.cudaVersion) {
      lines.push(
        `${driver.simulated ? 'The simulator' : driver.library}, CUDA ${driver.cudaVersion}`,
      );
    }
    for (const { device, name, computeCapability, totalMemory } of gpus) {
      lines.push(
        `${device}: ${name}, compute capability ${computeCapability}, ${gibibytes(totalMemory)}`,
      );
    }
    if (webgpu?.adapter) {
      const { device, name, driver: description } = webgpu.adapter;
      lines.push(`${device}: ${name}, ${description}`);
    }
  }
  return lines.map((line) => `- ${line}`).join('\n');
}

/** The start has the first failure, and the end has a crash. */
function shorten(text) {
  if (text.length <= MAX_OUTPUT) return text;
  const half = MAX_OUTPUT / 2;
  const gap = `[${text.length - MAX_OUTPUT} characters left out]`;
  return [text.slice(0, half), gap, text.slice(-half)].join('\n');
}

function render(state) {
  const cell = (text) => redact(text).replace(/\s+/g, ' ').replaceAll('|', '\\|');
  const table = [
    '| Step | Result | Seconds | Summary |',
    '| --- | --- | --- | --- |',
    ...state.results.map(
      ({ title, status, seconds, summary }) =>
        `| ${title} | ${status} | ${seconds} | ${cell(summary)} |`,
    ),
  ];
  const fence = '````';
  const details = state.results
    .filter(({ output }) => output?.trim())
    .map(
      ({ title, output }) =>
        `## ${title}\n\n${fence}text\n${shorten(redact(output).trim())}\n${fence}`,
    );

  const head = ['# module-device GPU check', `**${verdictOf(state).text}**`];
  const machine = redact(describeMachine(state.machine));
  return `${[...head, machine, table.join('\n'), ...details].join('\n\n')}\n`;
}

module.exports = { redact, render, verdictOf };
