/**
 * Gathers dispatches and copies, in order, for one `queue.submit`. Parameters and uploads go through
 * a staging buffer that was made at the start, since `writeBuffer` allocates, and Dawn gives up the
 * device when that fails.
 */
import { UNIFORM_BYTES } from '../protocol';
import type { CommandEncoder, ComputePass, GpuBuffer, GpuDevice, Handle } from './dawn';
import { DISPATCHES_PER_SUBMISSION, type Resources } from './resources';

/** The largest copy: `CopyStream::kStagingBytes` of addon/runtime/device.h. */
export const LARGEST_COPY = 2 * 2 ** 20;

/** Room for copies to be widened to whole words. */
export const COPY_SLACK = 4096;

const PARAMETER_BYTES = DISPATCHES_PER_SUBMISSION * UNIFORM_BYTES;

export const STAGING_BYTES = PARAMETER_BYTES + LARGEST_COPY + COPY_SLACK;

export class Submission {
  /** The staging buffer's memory: the dispatches' parameters, and then what is uploaded. */
  readonly words: Uint32Array;
  /** The work of its dispatches, as a share of `ComputeQueue.mostWork`. */
  load = 0;
  private readonly encoder: CommandEncoder;
  private pass: ComputePass | undefined;
  private pipeline: Handle | undefined;
  private dispatchCount = 0;
  private stagedBytes = PARAMETER_BYTES;

  /** `staging` is mapped. */
  constructor(
    private readonly device: GpuDevice,
    readonly staging: GpuBuffer,
    private readonly resources: Resources,
  ) {
    this.words = new Uint32Array(staging.getMappedRange());
    this.encoder = device.createCommandEncoder();
  }

  hasRoom(dispatches: number, uploadBytes: number): boolean {
    return (
      this.dispatchCount + dispatches <= DISPATCHES_PER_SUBMISSION &&
      this.stagedBytes + uploadBytes <= STAGING_BYTES
    );
  }

  /** Sets aside a whole number of words of the staging buffer, and gives their byte offset. */
  reserve(bytes: number): number {
    this.stagedBytes += bytes;
    return this.stagedBytes - bytes;
  }

  dispatch(
    pipeline: Handle,
    group: Handle,
    workgroups: ArrayLike<number>,
    parameters: ArrayLike<number>,
  ): void {
    const slot = this.dispatchCount++;
    this.words.set(parameters, (slot * UNIFORM_BYTES) / 4);

    this.pass ??= this.encoder.beginComputePass();
    if (pipeline !== this.pipeline) this.pass.setPipeline(pipeline);
    this.pipeline = pipeline;
    this.pass.setBindGroup(0, group);
    this.pass.setBindGroup(1, this.resources.parameterGroups[slot]);
    this.pass.dispatchWorkgroups(workgroups[0], workgroups[1], workgroups[2]);
  }

  /** The encoder, for a copy, which cannot be part of a compute pass. */
  outsidePass(): CommandEncoder {
    this.pass?.end();
    this.pass = this.pipeline = undefined;
    return this.encoder;
  }

  submit(): void {
    const commandBuffers = [this.outsidePass().finish()];
    if (this.dispatchCount > 0) {
      const first = this.device.createCommandEncoder();
      first.copyBufferToBuffer(
        this.staging,
        0,
        this.resources.uniforms,
        0,
        this.dispatchCount * UNIFORM_BYTES,
      );
      commandBuffers.unshift(first.finish());
    }
    this.staging.unmap();
    this.device.queue.submit(commandBuffers);
  }
}
