/** The buffers, pipelines and bind groups of the device, under the numbers that commands use. */
import {
  BAD_INDEX_BYTES,
  BINDING_ALIGNMENT,
  MAX_OPERANDS,
  OWN_BUFFER,
  UNIFORM_BYTES,
} from '../protocol';
import { checked, COMPUTE_STAGE, Usage, type GpuBuffer, type GpuDevice, type Handle } from './dawn';

export const DISPATCHES_PER_SUBMISSION = 128;

/** Enough for a training step of a large model, whose allocations repeat from step to step. */
const MOST_BIND_GROUPS = 16_384;

const SEGMENT_USAGE = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST;
const OWN_BUFFER_BYTES = MAX_OPERANDS * BINDING_ALIGNMENT + BAD_INDEX_BYTES;

export const NUMBERS_PER_BINDING = 3;

function found<T>(table: ReadonlyMap<number, T>, id: number): T {
  const value = table.get(id);
  if (value === undefined) throw new Error(`a command names ${id}, which does not exist`);
  return value;
}

export class Resources {
  /** The parameters of one submission's dispatches. */
  readonly uniforms: GpuBuffer;
  /** One for each dispatch's part of it. On lavapipe a dynamic offset costs a mapping of memory. */
  readonly parameterGroups: readonly Handle[];
  private readonly parameterLayout: Handle;
  private readonly segments = new Map<number, GpuBuffer>();
  private readonly pipelines = new Map<number, Handle>();
  /** A test runner loads the library anew for each file, and so asks for the same shaders again. */
  private readonly pipelinesByCode = new Map<string, Handle>();
  private readonly layouts: (Handle | undefined)[] = [];
  private readonly bindGroups = new Map<string, Handle>();

  constructor(private readonly device: GpuDevice) {
    const size = DISPATCHES_PER_SUBMISSION * UNIFORM_BYTES;
    this.uniforms = device.createBuffer({ size, usage: Usage.UNIFORM | Usage.COPY_DST });
    this.parameterLayout = this.createLayout(1, 'uniform');
    this.parameterGroups = Array.from({ length: DISPATCHES_PER_SUBMISSION }, (_, slot) => {
      const resource = { buffer: this.uniforms, offset: slot * UNIFORM_BYTES, size: UNIFORM_BYTES };
      const entries = [{ binding: 0, resource }];
      return device.createBindGroup({ layout: this.parameterLayout, entries });
    });
    const own = device.createBuffer({ size: OWN_BUFFER_BYTES, usage: SEGMENT_USAGE });
    this.segments.set(OWN_BUFFER, own);
  }

  segment(id: number): GpuBuffer {
    return found(this.segments, id);
  }

  pipeline(id: number): Handle {
    return found(this.pipelines, id);
  }

  /** Gives the failure, which is empty if there was none. So does `compile`. */
  async allocate(id: number, size: number): Promise<string> {
    const { device } = this;
    const buffer = await checked(device, () => device.createBuffer({ size, usage: SEGMENT_USAGE }));
    if (buffer instanceof Error) return buffer.message;
    this.segments.set(id, buffer);
    return '';
  }

  /** What uses the segment must have been submitted. */
  free(id: number): void {
    this.segment(id).destroy();
    this.segments.delete(id);
  }

  async compile(id: number, code: string, bindingCount: number): Promise<string> {
    const { device } = this;
    const create = () => {
      const bindGroupLayouts = [this.layout(bindingCount), this.parameterLayout];
      const layout = device.createPipelineLayout({ bindGroupLayouts });
      const module = device.createShaderModule({ code });
      return device.createComputePipeline({ layout, compute: { module } });
    };
    const pipeline = this.pipelinesByCode.get(code) ?? (await checked(device, create));
    if (pipeline instanceof Error) return pipeline.message;
    this.pipelinesByCode.set(code, pipeline);
    this.pipelines.set(id, pipeline);
    return '';
  }

  /** `bindings` has a segment, an offset and a size for each. Making a group costs several launches. */
  bindGroup(bindings: Float64Array): Handle {
    const key = bindings.join();
    const known = this.bindGroups.get(key);
    if (known) return known;

    const entries = [];
    for (let at = 0; at < bindings.length; at += NUMBERS_PER_BINDING) {
      const buffer = this.segment(bindings[at]);
      const resource = { buffer, offset: bindings[at + 1], size: bindings[at + 2] };
      entries.push({ binding: entries.length, resource });
    }
    const group = this.device.createBindGroup({ layout: this.layout(entries.length), entries });
    if (this.bindGroups.size >= MOST_BIND_GROUPS) this.bindGroups.clear();
    this.bindGroups.set(key, group);
    return group;
  }

  /** All are writable: WebGPU refuses one buffer as both read-only and writable, in any ranges. */
  private layout(bindingCount: number): Handle {
    return (this.layouts[bindingCount] ??= this.createLayout(bindingCount, 'storage'));
  }

  private createLayout(length: number, type: 'uniform' | 'storage'): Handle {
    const entryAt = (_: unknown, binding: number) => ({
      binding,
      visibility: COMPUTE_STAGE,
      buffer: { type },
    });
    return this.device.createBindGroupLayout({ entries: Array.from({ length }, entryAt) });
  }
}
