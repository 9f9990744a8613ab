/** The decorators for a module's fields. */
import { parseBufferOptions } from '../module/buffers';
import type { BufferOptions } from '../module/settings';
import { memberOf, type ModuleFieldDecorator } from './member';

function bufferWith(options: BufferOptions | undefined): (...args: unknown[]) => void {
  const parsed = parseBufferOptions('@buffer', options);
  return (...args) => {
    const { declarations, key } = memberOf('buffer', 'field', args);
    declarations.buffers.set(key, parsed);
  };
}

/** Makes the tensor in a field a buffer, as `registerBuffer` does. Use it bare or with options. */
export const buffer = ((...args: unknown[]): unknown => {
  if (args.length < 2) return bufferWith(args[0] as BufferOptions | undefined);
  bufferWith(undefined)(...args);
  return undefined;
}) as ModuleFieldDecorator & ((options?: BufferOptions) => ModuleFieldDecorator);

/** Keeps a field, such as a parent or a teacher model, out of every listing, move and check. */
export const untracked: ModuleFieldDecorator = (...args: unknown[]): void => {
  const { declarations, key } = memberOf('untracked', 'field', args);
  declarations.untracked.add(key);
};
