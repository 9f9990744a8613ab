/** Runs a program in the project's root until it ends or a deadline passes. */
const { spawn, spawnSync } = require('node:child_process');
const path = require('node:path');
const { clearTimeout, setTimeout } = require('node:timers');

const IS_WINDOWS = process.platform === 'win32';
const ROOT = path.join(__dirname, '..', '..');

/** A program that prints without end must not fill the memory. */
const MAX_CHARACTERS = 1 << 20;

function outOfTime(output) {
  const message = 'It ran out of time. Allow more with --minutes.';
  return Object.assign(new Error(message), { timedOut: true, output });
}

/** Windows has no process groups, and soon gives the id of a process that has ended to another. */
function killTree({ pid, exitCode }) {
  if (pid && exitCode === null) spawnSync('taskkill', ['/pid', String(pid), '/t', '/f']);
}

/**
 * Gives its `status` (an exit code or a signal), its `stdout`, and both streams as `output`.
 * Rejects if it cannot start, or with `timedOut` set.
 */
function runProgram([program, ...args], { env, deadline }) {
  if (Date.now() >= deadline) return Promise.reject(outOfTime(''));

  // In a process group of its own, so that Jest's workers can be ended with it.
  const child = spawn(program, args, {
    cwd: ROOT,
    env: { ...process.env, FORCE_COLOR: '0', ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    detached: !IS_WINDOWS,
  });
  const killGroup = () => {
    try {
      if (IS_WINDOWS) killTree(child);
      else process.kill(-child.pid, 'SIGKILL');
    } catch {
      // It has ended already.
    }
  };
  process.on('exit', killGroup);

  let stdout = '';
  let output = '';
  const append = (text, more) => (text + more).slice(-MAX_CHARACTERS);
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text) => (output = append(output, text)));
  }
  child.stdout.on('data', (text) => (stdout = append(stdout, text)));

  let timer;
  return new Promise((resolve, reject) => {
    // It does not wait for the end: a process that is stuck in the driver may never die.
    timer = setTimeout(() => reject(outOfTime(output)), deadline - Date.now());
    child.on('error', reject);
    child.on('close', (code, signal) => resolve({ status: code ?? signal, stdout, output }));
  }).finally(() => {
    clearTimeout(timer);
    process.off('exit', killGroup);
    killGroup();
    child.stdout.destroy();
    child.stderr.destroy();
    child.unref();
  });
}

module.exports = { ROOT, runProgram };
