/** Every benchmark. As a program, it runs the one that is named and prints its rows as JSON. */
import { setNumThreads } from 'module-device';
import { attention } from './attention';
import { checkpoint } from './checkpoint';
import { distributed } from './distributed';
import { extensions } from './extensions';
import { host } from './host';
import { inference } from './inference';
import { llama } from './llama';
import { matmul } from './matmul';
import { planning } from './planning';
import { sampling } from './sampling';
import { THREADS } from './settings';
import { sharing } from './sharing';
import { tracking } from './tracking';
import { training } from './training';
import { transfer } from './transfer';
import { webGpu } from './webgpu';
import { vision } from './vision';

export const BENCHMARKS = [
  tracking,
  transfer,
  inference,
  attention,
  llama,
  vision,
  sampling,
  host,
  matmul,
  checkpoint,
  planning,
  training,
  extensions,
  sharing,
  distributed,
  webGpu,
].flat();

async function main(name: string): Promise<void> {
  const benchmark = BENCHMARKS.find((candidate) => candidate.name === name);
  if (!benchmark)
    throw new Error(`There is no benchmark '${name}'. See \`npm run bench -- --list\`.`);
  setNumThreads(THREADS);
  console.log(JSON.stringify(await benchmark.run()));
}

if (require.main === module) void main(process.argv[2]);
