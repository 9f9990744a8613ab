/** Serves more models than one GPU holds, by swapping out the one that was used longest ago. */
import type { DeviceLike, Tensor } from 'module-device';
import type { Model } from './model';

export class ModelPool {
  /** On the GPU, least recently used first. */
  private readonly resident = new Set<Model>();
  /** Swaps take turns, so that two never count on the same free place. */
  private lastSwap: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly models: ReadonlyMap<string, Model>,
    private readonly gpu: DeviceLike,
    private readonly places: number,
  ) {}

  /** A resident model answers at once, even while another is being swapped in. */
  async serve(name: string, input: Tensor): Promise<number[]> {
    const model = this.models.get(name);
    if (!model) throw new RangeError(`There is no model '${name}'.`);
    if (this.resident.has(model)) return this.answer(model, input);

    const answered = this.lastSwap.then(async () => {
      await this.swapIn(model);
      return this.answer(model, input);
    });
    // A swap that fails is its own request's problem, and leaves every model whole.
    this.lastSwap = answered.catch(() => undefined);
    return answered;
  }

  private answer(model: Model, input: Tensor): number[] {
    this.resident.delete(model);
    this.resident.add(model);
    return model.predict(input);
  }

  private async swapIn(model: Model): Promise<void> {
    if (this.resident.has(model)) return;
    if (this.resident.size >= this.places) {
      const [oldest] = this.resident;
      // It goes on serving from the GPU until the move commits.
      await oldest.toAsync('cpu');
      this.resident.delete(oldest);
    }
    await model.toAsync(this.gpu);
  }
}
