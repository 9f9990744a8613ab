/** The LoRA program on a tiny random GPT-2, against what scripts/fixtures/lora.py got from PyTorch. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { expectClose } from '../support/close';
import { describeWebGpu } from '../support/devices';
import { useFolder } from '../support/files';
import { outputOf } from '../support/programs';

const FIXTURES = path.join(__dirname, '..', 'fixtures');
const MODEL = path.join(FIXTURES, 'models', 'gpt2');
const ADAPTERS = path.join(FIXTURES, 'lora', 'adapters.safetensors');

const expected = JSON.parse(readFileSync(path.join(FIXTURES, 'lora', 'expected.json'), 'utf8')) as {
  texts: string[];
  losses: number[];
};

const CPU = { flags: [], env: { CUDA_VISIBLE_DEVICES: '' } };
const SIMULATED_GPU = { flags: ['-r', 'module-device/simulate'], env: {} };

const folder = useFolder();

function train(machine: typeof CPU | typeof SIMULATED_GPU, options: Record<string, string>) {
  const all = { model: MODEL, from: ADAPTERS, run: path.join(folder(), 'run'), ...options };
  const args = Object.entries(all).flatMap(([name, value]) => [`--${name}`, value]);
  const program = [...machine.flags, 'out/examples/lora.js', ...args, ...expected.texts];
  const output = outputOf(program, machine.env);
  const losses = Array.from(output.matchAll(/^step \d+: loss (.*)$/gm), ([, loss]) => Number(loss));
  return { output, losses };
}

test.each([
  ['whole on the CPU', CPU, '1MiB', 'float32  cpu'],
  ['streamed from its file to the CPU', CPU, '10KiB', 'disk → cpu'],
  ['offloaded from a simulated GPU', SIMULATED_GPU, '16KiB', 'cpu → cuda:0'],
])("has PyTorch's losses with the base %s", (_name, machine, memory, placement) => {
  const { output, losses } = train(machine, { memory, dropout: '0', steps: '6' });
  expect(output).toContain(placement);
  expectClose(losses, expected.losses, { atol: 1e-4, rtol: 0 });
});

describeWebGpu('with --device', () => {
  test("it has PyTorch's losses, with the base offloaded", () => {
    const options = { device: 'webgpu', memory: '16KiB', dropout: '0', steps: '6' };
    const { output, losses } = train(CPU, options);
    expect(output).toContain('cpu → webgpu:0');
    expectClose(losses, expected.losses, { atol: 1e-4, rtol: 0 });
  });
});

test('a resumed run with dropout ends as an unbroken one does', () => {
  const [unbroken, resumed] = ['unbroken', 'resumed'].map((name) => path.join(folder(), name));
  const options = { memory: '10KiB', dropout: '0.5' };
  const { losses } = train(CPU, { ...options, run: unbroken, steps: '6' });
  const parts = ['3', '6'].map((steps) => train(CPU, { ...options, run: resumed, steps }).losses);

  expect(parts).toEqual([losses.slice(0, 3), losses.slice(3)]);
  expect(readFileSync(resumed).equals(readFileSync(unbroken))).toBe(true);
  expect(Math.abs(losses[5] - expected.losses[5])).toBeGreaterThan(1e-4);
});
