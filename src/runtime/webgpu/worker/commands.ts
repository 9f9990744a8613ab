/** Carries out the commands of addon/webgpu/command_queue.h, in order. */
import type { WebGpuQueue } from '../../../native/webgpu-types';
import { BAD_INDEX_BYTES, BINDING_ALIGNMENT, OWN_BUFFER, WORD_BYTES } from '../protocol';
import { MapMode, settled, Usage, type GpuBuffer, type GpuDevice } from './dawn';
import { NUMBERS_PER_BINDING, Resources } from './resources';
import { COPY_SLACK, LARGEST_COPY, STAGING_BYTES, Submission } from './submission';
import { WRITE_BITS_SHADER } from './write-bits';

/** Each is followed by its arguments. */
const ALLOCATE = 0; // segment, bytes
const FREE = 1; // segment
const UPLOAD = 2; // segment, offset, bytes
const DOWNLOAD = 3; // segment, offset, bytes. They reach the host by the next fence.
const COMPILE = 4; // pipeline, number of bindings, bytes of WGSL
const DISPATCH = 5; // As for `dispatchWebGpu`, with segments in place of buffers.
const FENCE = 6; // It is done when all the commands before it are.

/** Each submission needs one until it has run, so this also limits the work in flight. */
const STAGING_BUFFERS = 3;

const ALLOCATION_RETRIES = 2;

const READBACK_BYTES = LARGEST_COPY + COPY_SLACK;
const WRITE_BITS = 0;

const roundDown = (bytes: number, unit = WORD_BYTES) => bytes - (bytes % unit);
const roundUp = (bytes: number) => roundDown(bytes + WORD_BYTES - 1);

/** A download that has been encoded, and its place in the readback buffer. */
interface Download {
  readonly position: number;
  readonly offset: number;
  readonly bytes: number;
}

export class CommandRunner {
  private readonly resources: Resources;
  /** The one that was submitted longest ago is first. */
  private readonly staging: GpuBuffer[];
  /** The record of a bad index, and then the downloads. */
  private readonly readback: GpuBuffer;
  private readbackBytes = BAD_INDEX_BYTES;
  private downloads: Download[] = [];
  private open: Submission | undefined;
  /** Whether segments were freed since the last fence, and so may still take memory. */
  private hasFreed = false;

  constructor(
    private readonly device: GpuDevice,
    private readonly queue: WebGpuQueue,
  ) {
    this.resources = new Resources(device);
    this.staging = Array.from({ length: STAGING_BUFFERS }, () =>
      device.createBuffer({ size: STAGING_BYTES, usage: Usage.MAP_WRITE | Usage.COPY_SRC }),
    );
    const usage = Usage.MAP_READ | Usage.COPY_DST;
    this.readback = device.createBuffer({ size: READBACK_BYTES, usage });
  }

  /** Does now what could not be done later on a full device. */
  async prepare(): Promise<void> {
    const failure = await this.resources.compile(WRITE_BITS, WRITE_BITS_SHADER, 1);
    if (failure) throw new Error(failure);
    await this.fence();
  }

  /** Returns once there are no more commands, and all have been submitted. */
  async run(): Promise<void> {
    for (;;) {
      const isUnfinished = this.open !== undefined || this.hasFreed;
      const batch = this.queue.take(isUnfinished);
      if (batch.length > 0) await this.runBatch(batch);
      else if (this.hasFreed) await this.fence();
      else if (this.open) this.submit();
      else return;
    }
  }

  /** Waits for all that was submitted, and no more. */
  async drain(): Promise<void> {
    await Promise.allSettled(this.staging.map((buffer) => this.mapForWriting(buffer)));
  }

  private async runBatch(batch: Float64Array): Promise<void> {
    for (let at = 0, position = 0; at < batch.length; position++) {
      const opcode = batch[at];
      const numbers = batch.subarray(at + 2, at + 2 + batch[at + 1]);
      at += 2 + numbers.length;
      if (opcode === DISPATCH) {
        // Most dispatches find room, and so need not wait for a microtask.
        this.dispatch(this.open?.hasRoom(1, 0) ? this.open : await this.submission(1, 0), numbers);
      } else {
        await this.runCommand(opcode, position, numbers);
      }
    }
    // The host memory of a command is known only until the next batch is taken.
    if (this.downloads.length > 0) await this.fence();
  }

  /** Dawn gives freed memory back to the driver in stages, each after a later submission. */
  private async allocate(id: number, size: number): Promise<string> {
    if (this.hasFreed) await this.fence();
    let failure = await this.resources.allocate(id, size);
    for (let retry = 0; failure && retry < ALLOCATION_RETRIES; retry++) {
      await this.fence();
      failure = await this.resources.allocate(id, size);
    }
    return failure;
  }

  private async runCommand(opcode: number, position: number, numbers: Float64Array): Promise<void> {
    const { queue, resources } = this;
    const [id, second, third] = numbers;
    switch (opcode) {
      case ALLOCATE:
        queue.complete(position, await this.allocate(id, second));
        return;
      case FREE:
        this.submit();
        this.hasFreed = true;
        resources.free(id);
        return;
      case UPLOAD:
        return this.upload(position, id, second, third);
      case DOWNLOAD:
        return this.download(position, id, second, third);
      case COMPILE: {
        const code = Buffer.alloc(third);
        queue.readHost(position, code);
        queue.complete(position, await resources.compile(id, code.toString(), second));
        return;
      }
      case FENCE:
        await this.fence();
        queue.complete(position, '');
        return;
      default:
        throw new Error(`${opcode} is not a command`);
    }
  }

  private dispatch(submission: Submission, numbers: Float64Array): void {
    const bindingsEnd = 5 + numbers[4] * NUMBERS_PER_BINDING;
    submission.dispatch(
      this.resources.pipeline(numbers[0]),
      this.resources.bindGroup(numbers.subarray(5, bindingsEnd)),
      numbers.subarray(1, 4),
      numbers.subarray(bindingsEnd + 1),
    );
    submission.load += numbers[bindingsEnd];
    if (submission.load >= 1) this.submit();
  }

  private async upload(position: number, id: number, start: number, bytes: number): Promise<void> {
    const end = start + bytes;
    const size = roundUp(end) - roundDown(start);
    const submission = await this.submission(2, size);
    // From an offset in the segment to one in the staging buffer.
    const shift = submission.reserve(size) - roundDown(start);
    this.queue.readHost(position, new Uint8Array(submission.words.buffer, start + shift, bytes));

    const first = roundUp(start);
    const wholeBytes = roundDown(end) - first;
    if (wholeBytes > 0) {
      const target = this.resources.segment(id);
      const encoder = submission.outsidePass();
      encoder.copyBufferToBuffer(submission.staging, first + shift, target, first, wholeBytes);
    }

    for (const word of new Set([roundDown(start), roundDown(end - 1)])) {
      const skipped = Math.max(0, start - word);
      const written = Math.min(WORD_BYTES, end - word) - skipped;
      if (written === WORD_BYTES) continue;
      const base = roundDown(word, BINDING_ALIGNMENT);
      const mask = (256 ** written - 1) * 256 ** skipped;
      submission.dispatch(
        this.resources.pipeline(WRITE_BITS),
        this.resources.bindGroup(Float64Array.of(id, base, BINDING_ALIGNMENT)),
        [1, 1, 1],
        [(word - base) / WORD_BYTES, mask, submission.words[(word + shift) / WORD_BYTES]],
      );
    }
  }

  private async download(
    position: number,
    id: number,
    start: number,
    bytes: number,
  ): Promise<void> {
    const first = roundDown(start);
    const size = roundUp(start + bytes) - first;
    if (this.readbackBytes + size > READBACK_BYTES) await this.fence();

    const source = this.resources.segment(id);
    const encoder = (await this.submission(0, 0)).outsidePass();
    encoder.copyBufferToBuffer(source, first, this.readback, this.readbackBytes, size);
    this.downloads.push({ position, offset: this.readbackBytes + start - first, bytes });
    this.readbackBytes += size;
  }

  /** Submits what is open, waits for the device, and hands over the downloads and any bad index. */
  private async fence(): Promise<void> {
    const { queue, readback, readbackBytes } = this;
    const record = this.resources.segment(OWN_BUFFER);
    const encoder = (await this.submission(0, 0)).outsidePass();
    encoder.copyBufferToBuffer(record, 0, readback, 0, BAD_INDEX_BYTES);
    encoder.clearBuffer(record, 0, BAD_INDEX_BYTES);
    this.submit();
    await settled(readback.mapAsync(MapMode.READ, 0, readbackBytes));

    const memory = readback.getMappedRange(0, readbackBytes);
    const [raised, size] = new Int32Array(memory, 0, 2);
    if (raised) queue.raiseBadIndex(new BigInt64Array(memory, 8, 1)[0], BigInt(size));
    for (const { position, offset, bytes } of this.downloads) {
      queue.writeHost(position, new Uint8Array(memory, offset, bytes));
    }
    readback.unmap();
    this.downloads = [];
    this.readbackBytes = BAD_INDEX_BYTES;
    this.hasFreed = false;
  }

  /** The open submission if it has this much room, and otherwise a new one. */
  private async submission(dispatches: number, uploadBytes: number): Promise<Submission> {
    if (this.open?.hasRoom(dispatches, uploadBytes)) return this.open;
    this.submit();
    const [oldest] = this.staging;
    await this.mapForWriting(oldest);
    this.staging.push(...this.staging.splice(0, 1));
    return (this.open = new Submission(this.device, oldest, this.resources));
  }

  private async mapForWriting(buffer: GpuBuffer): Promise<void> {
    if (buffer.mapState === 'unmapped') await settled(buffer.mapAsync(MapMode.WRITE));
  }

  private submit(): void {
    this.open?.submit();
    this.open = undefined;
  }
}
