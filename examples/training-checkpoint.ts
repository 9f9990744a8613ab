/**
 * All that a run needs to go on, in one file. A save replaces that whole or not at all, so a job that
 * is killed never leaves one epoch's weights beside another's optimizer state.
 */
import { existsSync } from 'node:fs';
import {
  loadSafetensors,
  saveSafetensors,
  tensor,
  type Module,
  type Optimizer,
  type Tensor,
} from 'module-device';

type Tensors = ReadonlyMap<string, Tensor>;

function withPrefix(prefix: string, tensors: Tensors): [string, Tensor][] {
  return [...tensors].map(([key, value]) => [prefix + key, value]);
}

function withoutPrefix(prefix: string, tensors: Tensors): Tensors {
  const own = [...tensors].filter(([key]) => key.startsWith(prefix));
  return new Map(own.map(([key, value]) => [key.slice(prefix.length), value]));
}

export async function saveProgress(
  file: string,
  model: Module,
  optimizer: Optimizer,
  epochs: number,
): Promise<void> {
  using count = tensor(epochs, { dtype: 'int32' });
  const tensors = new Map([
    ...withPrefix('model.', model.stateDict()),
    ...withPrefix('optimizer.', optimizer.stateDict()),
    ['epochs', count],
  ]);
  await saveSafetensors(tensors, file);
}

/** Gives the number of epochs that are done. Every rank reads the file, so all must see it. */
export async function resume(file: string, model: Module, optimizer: Optimizer): Promise<number> {
  if (!existsSync(file)) return 0;
  const saved = await loadSafetensors(file);
  try {
    model.loadStateDict(withoutPrefix('model.', saved));
    optimizer.loadStateDict(withoutPrefix('optimizer.', saved));
    return saved.get('epochs')?.item() ?? 0;
  } finally {
    for (const value of saved.values()) value.dispose();
  }
}
