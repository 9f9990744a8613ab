/** `module-device inspect`: what a checkpoint holds, from its headers alone. */
import { numelOf, showShape } from '../core/shape';
import { showBytes } from '../core/size';
import { tabulate } from '../core/table';
import { readCheckpoint } from '../safetensors/shards';
import { EXIT, printable, type Outcome } from './outcome';

function counted(count: number, noun: string): string {
  return `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`;
}

export async function inspect(given: string): Promise<Outcome> {
  const { path, tensors: stored, metadata } = await readCheckpoint(given);
  const tensors = [...stored.values()].map(({ key, dtype, fileDType, shape, nbytes, file }) => ({
    name: key,
    dtype: dtype ?? fileDType,
    supported: dtype !== undefined,
    shape,
    bytes: nbytes,
    file: file.path,
  }));
  const totalBytes = tensors.reduce((sum, { bytes }) => sum + bytes, 0);
  const totalElements = tensors.reduce((sum, { shape }) => sum + numelOf(shape), 0);
  const fileCount = Math.max(1, new Set(tensors.map(({ file }) => file)).size);

  const rows = tensors.map(({ name, dtype, supported, shape, bytes }) => [
    printable(name),
    supported ? dtype : `${printable(dtype)} (unsupported)`,
    showShape(shape),
    showBytes(bytes),
  ]);
  const lines = [
    tabulate([['name', 'dtype', 'shape', 'size'], ...rows], [3]),
    '',
    `${counted(tensors.length, 'tensor')}, ${counted(totalElements, 'element')}, ` +
      `${showBytes(totalBytes)}, in ${counted(fileCount, 'file')}`,
    ...Object.entries(metadata).map(([key, value]) => printable(`${key}: ${value}`)),
  ];
  const report = { path, tensors, totalElements, totalBytes, metadata };
  return { exitCode: EXIT.ok, report, text: lines.join('\n') };
}
