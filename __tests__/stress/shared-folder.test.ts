/** Threads, and processes with equal ids, use one folder at once under many names. Some are killed. */
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import path from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable, Writable } from 'node:stream';
import { Worker } from 'node:worker_threads';
import fc from 'fast-check';
import { full, loadSafetensors, Module, Parameter, saveModel } from 'module-device';
import { useFolder } from '../support/files';
import { ROOT } from '../support/programs';
import { has } from '../support/system';

const at = useFolder();
const PROGRAM = path.join(ROOT, '__tests__', 'programs', 'shared-folder.js');
const SEED = Number(process.env.MODULE_DEVICE_TEST_SEED ?? 20250114);
const ROUNDS = Number(process.env.MODULE_DEVICE_TEST_ROUNDS ?? 8);
const SIZE = 2000;

/** Each process is then number 1 of its own namespace, as in a container. */
const UNSHARE = ['--user', '--map-root-user', '--pid', '--fork', '--kill-child'];
const hasNamespaces = spawnSync('unshare', [...UNSHARE, 'true']).status === 0;

interface Report {
  wantsKilling?: true;
  offloadFiles?: number;
  failure?: string;
}

class Actor {
  private readonly input: Writable;
  private readonly reports: AsyncIterator<string, undefined>;
  private readonly stop: () => Promise<unknown>;

  constructor(readonly kind: 'thread' | 'process') {
    let output: Readable;
    if (kind === 'thread') {
      const worker = new Worker(PROGRAM, { stdin: true, stdout: true });
      [this.input, output] = [worker.stdin as Writable, worker.stdout];
      this.stop = () => worker.terminate();
    } else {
      const node = [process.execPath, PROGRAM];
      const [command, ...args] = hasNamespaces ? ['unshare', ...UNSHARE, ...node] : node;
      const child = spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'] });
      const closed = once(child, 'close');
      [this.input, output] = [child.stdin, child.stdout];
      this.stop = () => {
        child.kill('SIGKILL');
        return closed;
      };
    }
    this.reports = createInterface({ input: output })[Symbol.asyncIterator]();
  }

  async ask(orders: object[], dieAfter?: number): Promise<Report> {
    this.input.write(`${JSON.stringify({ orders, dieAfter })}\n`);
    const { value = '{"failure":"it ended"}' } = await this.reports.next();
    return JSON.parse(value) as Report;
  }

  async kill() {
    await this.stop();
  }
}

const order = fc.record({
  action: fc.constantFrom('save', 'save', 'save', 'saveFile', 'load', 'dispatch', 'dispose'),
  spelling: fc.nat(4),
  shards: fc.integer({ min: 1, max: 3 }),
});
const turn = fc.record({
  orders: fc.array(order, { minLength: 2, maxLength: 4 }),
  dieAfter: fc.option(fc.nat(20), { nil: undefined, freq: 2 }),
});

function saveValue(value: number) {
  const weights = ['a', 'b', 'c'].map(
    (name) => [name, new Parameter(full([SIZE], value))] as const,
  );
  return saveModel(Object.assign(new Module(), Object.fromEntries(weights)), at('run'));
}

test('a whole checkpoint loads, no live model loses a weight, and nothing piles up', async () => {
  mkdirSync(at('run', 'inner'), { recursive: true });
  const [latest, deep] = [at('latest'), `${at('deep')}/..`];
  const spellings = [at('run'), latest, deep, `${at('run')}//./`];
  spellings.push(path.relative(process.cwd(), at('run')));
  if (has('POSIX')) {
    symlinkSync('run', latest);
    symlinkSync('run/inner', at('deep'));
  } else {
    // Windows cancels `deep/..` whatever `deep` is, but ignores case.
    spellings.splice(1, 2, at('RUN'), `${at('run', 'inner')}/..`);
  }
  await saveValue(0);

  const actors = (['thread', 'thread', 'process', 'process'] as const).map(
    (kind) => new Actor(kind),
  );
  const killed = new Set<string>();
  const rounds = fc.sample(fc.tuple(turn, turn, turn, turn), { seed: SEED, numRuns: ROUNDS });
  let lastValue = 0;
  try {
    for (const [round, turns] of rounds.entries()) {
      const firstValue = lastValue + 1;
      const play = async ({ orders, dieAfter }: (typeof turns)[0], index: number) => {
        const actor = actors[index];
        const given = orders.map((each) => ({
          ...each,
          path: spellings[each.spelling],
          value: ++lastValue,
        }));
        const report = await actor.ask(given, dieAfter);
        expect(report.failure).toBeUndefined();
        if (!report.wantsKilling) return orders.some(({ action }) => action.startsWith('save'));
        await actor.kill();
        killed.add(actor.kind);
        actors[index] = new Actor(actor.kind);
        return false;
      };
      const hasSaved = (await Promise.all(turns.map(play))).includes(true);

      const loaded = [...(await loadSafetensors(at('run'))).values()];
      const values = loaded.flatMap((tensor) => tensor.toArray() as number[]);
      expect([values.length, new Set(values).size]).toEqual([3 * SIZE, 1]);
      if (hasSaved) expect(values[0]).toBeGreaterThanOrEqual(firstValue);

      // In the other rounds, what the dead left is for the actors themselves to meet.
      const cleans = round % 2 === 1;
      if (cleans) await saveValue(++lastValue);
      const reports = await Promise.all(actors.map((actor) => actor.ask([])));
      expect(reports.flatMap(({ failure }) => failure ?? [])).toEqual([]);
      if (!cleans) continue;
      const inUse = reports.reduce((sum, { offloadFiles = 0 }) => sum + offloadFiles, 0);
      const names = readdirSync(at('run')).map((name) => name.replace(/.*\.offload$/, 'offload'));
      expect(names.sort()).toEqual([
        'inner',
        'model.safetensors',
        ...Array<string>(inUse).fill('offload'),
      ]);
    }
  } finally {
    await Promise.all(actors.map((actor) => actor.kill()));
  }
  expect([...killed].sort()).toEqual(['process', 'thread']);
});
