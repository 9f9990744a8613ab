/** Turns a dispatch on views into bindings and a pipeline, and hands it to the worker. */
import { sizeOf, type DType } from '../../core/dtype';
import type { Shape } from '../../core/shape';
import { showBytes } from '../../core/size';
import { native } from '../../native/addon';
import type { BufferId } from '../../native/types';
import type { Backend } from '../backend';
import { View } from '../view';
import type { ComputeLimits, ComputeQueue, Shader, ShaderSource } from './compute';
import { link, type Layout } from './link';
import {
  BAD_INDEX_BYTES,
  BINDING_ALIGNMENT,
  MAX_OPERANDS,
  OWN_BUFFER,
  WORD_BYTES,
  type AdapterDescription,
} from './protocol';

/** The bytes of a buffer that one or more operands lie in. */
interface Range {
  readonly buffer: BufferId;
  start: number;
  end: number;
}

const numbers = new Float64Array(512);

interface CachedShader extends Shader {
  /** By layout. */
  readonly pipelines: Map<string, number>;
}

function rangeOfView(view: View, position: number): Range {
  const { span, offset, dtype, storage } = view;
  if (span === 0) {
    const start = (position + 1) * BINDING_ALIGNMENT;
    return { buffer: OWN_BUFFER, start, end: start + WORD_BYTES };
  }
  const size = sizeOf(dtype);
  return {
    buffer: storage.buffer,
    start: Math.floor((offset * size) / BINDING_ALIGNMENT) * BINDING_ALIGNMENT,
    end: Math.ceil(((offset + span) * size) / WORD_BYTES) * WORD_BYTES,
  };
}

/** The range of each operand. Those that overlap, even by way of a third, get the same object. */
function rangesOf(operands: readonly View[]): Range[] {
  const ranges = operands.map(rangeOfView);
  for (let position = 1; position < ranges.length; position++) {
    const range = ranges[position];
    for (let earlier = 0; earlier < position; earlier++) {
      const other = ranges[earlier];
      if (other.buffer !== range.buffer || other.end <= range.start || range.end <= other.start) {
        continue;
      }
      range.start = Math.min(range.start, other.start);
      range.end = Math.max(range.end, other.end);
      ranges[earlier] = range;
    }
  }
  return ranges;
}

export class WebGpuQueue implements ComputeQueue {
  readonly limits: ComputeLimits;
  /** The most that one binding is given. A power of two, so that finding a part is a shift. */
  partBytes: number;
  /** Under a second for an integrated GPU, and still milliseconds for the fastest. */
  mostWork = 2 ** 36;
  private readonly shaders = new Map<string, CachedShader>();

  constructor(
    private readonly backend: Backend,
    adapter: AdapterDescription,
  ) {
    this.limits = adapter.limits;
    this.partBytes = 2 ** Math.floor(Math.log2(adapter.limits.maxStorageBufferBindingSize));
  }

  shader(name: string, generate: () => ShaderSource): Shader {
    let shader = this.shaders.get(name);
    if (!shader) this.shaders.set(name, (shader = { source: generate(), pipelines: new Map() }));
    return shader;
  }

  scratch(dtype: DType, shape: Shape): View {
    return View.allocate(this.backend, dtype, shape);
  }

  dispatch(
    given: Shader,
    operands: readonly View[],
    parameters: readonly number[],
    [x, y = 1, z = 1]: readonly [x: number, y?: number, z?: number],
    work: number,
  ): void {
    if (x * y * z === 0) return;
    const shader = given as CachedShader;
    const { partBytes } = this;
    const ranges = rangesOf(operands);

    let at = 5;
    let isPlain = true;
    for (let position = 0; position < ranges.length; position++) {
      const { buffer, start, end } = ranges[position];
      const isRepeat = ranges.indexOf(ranges[position]) < position;
      if (isRepeat || end - start > partBytes) isPlain = false;
      for (let part = start; part < end && !isRepeat; part += partBytes) {
        numbers[at++] = buffer;
        numbers[at++] = part;
        numbers[at++] = Math.min(partBytes, end - part);
      }
    }
    if (shader.source.checksIndices) {
      numbers.set([OWN_BUFFER, 0, BAD_INDEX_BYTES], at);
      at += 3;
    }

    const bindingCount = (at - 5) / 3;
    numbers[0] = this.pipeline(shader, isPlain ? undefined : this.layoutOf(ranges), bindingCount);
    numbers[1] = x;
    numbers[2] = y;
    numbers[3] = z;
    numbers[4] = bindingCount;
    numbers[at++] = work / this.mostWork;

    for (let position = 0; position < operands.length; position++) {
      const { offset, dtype } = operands[position];
      const { buffer, start } = ranges[position];
      const skipped = buffer === OWN_BUFFER ? 0 : offset * sizeOf(dtype) - start;
      numbers[at + position] = Math.floor(skipped / WORD_BYTES);
    }
    at += MAX_OPERANDS;
    for (const word of parameters) numbers[at++] = word;
    native().dispatchWebGpu(this.backend.id, numbers, at);
  }

  private layoutOf(ranges: readonly Range[]): Layout {
    const { partBytes } = this;
    const distinct = [...new Set(ranges)];
    return {
      rangeOf: ranges.map((range) => distinct.indexOf(range)),
      partCounts: distinct.map(({ start, end }) => Math.ceil((end - start) / partBytes)),
      partBytes,
    };
  }

  private pipeline(shader: CachedShader, layout: Layout | undefined, bindingCount: number): number {
    const key = layout
      ? `${layout.rangeOf.join()} ${layout.partCounts.join()} ${layout.partBytes}`
      : '';
    const known = shader.pipelines.get(key);
    if (known !== undefined) return known;

    const most = this.limits.maxStorageBuffersPerShaderStage;
    if (bindingCount > most) {
      throw new RangeError(
        `The tensors of this operation need ${bindingCount} bindings of ` +
          `${showBytes(this.partBytes)}, and ${this.backend.device} allows ${most} at once. ` +
          'Run it on slices of them.',
      );
    }
    const pipeline = native().compileWebGpu(
      this.backend.id,
      link(shader.source, layout),
      bindingCount,
    );
    shader.pipelines.set(key, pipeline);
    return pipeline;
  }
}
