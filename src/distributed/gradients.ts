/** Averaging gradients over the ranks, in buckets that last from step to step. */
import { hostBackend } from '../runtime/backend';
import { describeCall } from '../runtime/collectives/mismatch';
import { fill } from '../runtime/launch';
import { withTemporaries } from '../runtime/scope';
import type { View } from '../runtime/view';
import type { Tensor } from '../tensor/tensor';
import { transferView } from '../tensor/transfer';
import { distinctParameters } from '../training/param-groups';
import { exchange, exchangeInTurn, planBuckets, type Bucket } from './buckets';
import type { Call } from './call';
import { describeView, finishWrite, readSource, readTarget, reducedAs } from './operands';

const NAME = 'averageGradients';

/** A program may average several sets of parameters in turn, as a GAN does. */
const MOST_PLANS = 4;

const MEAN = { pattern: 'allReduce', reduction: 'mean' } as const;

/** A parameter with no gradient on this rank adds zeros to the mean. */
function gradientOrZeros(call: Call, parameter: Tensor): View {
  if (parameter.gradient) return readTarget(NAME, parameter.gradient);
  const { backend, dtype, shape } = readSource(NAME, parameter);
  const zeros = call.allocate(backend, dtype, shape);
  fill(zeros, 0);
  return zeros;
}

function adoptGradient(parameter: Tensor, mean: View): void {
  if (parameter.isDisposed || parameter.gradient) return;
  const { backend, dtype } = parameter.view;
  withTemporaries(() => parameter.addGradient(transferView(mean, backend, dtype)));
}

export class GradientAverager {
  /** By the description of the call, the least recently used first. */
  private readonly plans = new Map<string, Bucket[]>();

  async average(call: Call, given: Iterable<Tensor>): Promise<void> {
    const parameters = distinctParameters(NAME, given).filter(
      (parameter) => parameter.requiresGrad || parameter.gradient,
    );
    if (call.isAlone) return;

    const gradients = parameters.map((parameter) => parameter.gradient);
    const views = parameters.map((parameter) => gradientOrZeros(call, parameter));
    const lines = views.map((view, at) => `trainable parameter ${at} as ${describeView(view)}`);
    const description = describeCall(`${NAME}()`, lines);
    await call.begin(description, views);

    // A gradient that no rank has must stay absent, or weight decay would act on its parameter.
    const isPresent = Int32Array.from(gradients, (gradient) => (gradient ? 1 : 0));
    const presence = call.allocate(hostBackend, 'int32', [isPresent.length]);
    if (isPresent.length > 0) hostBackend.write(presence.storage.buffer, 0, isPresent);
    const buckets = this.bucketsFor(description, views);
    const kept = buckets.filter(({ isLargeCast }) => !isLargeCast);
    await exchange(call, kept, views, {
      ...MEAN,
      beside: [{ pattern: 'allReduce', reduction: 'max', view: presence }],
    });
    if (isPresent.length > 0) hostBackend.read(presence.storage.buffer, 0, isPresent);

    // Kept, the float32 copies of a half-precision model's gradients would be twice their size.
    const casts = buckets.filter(({ isLargeCast }) => isLargeCast);
    await exchangeInTurn(call, casts, views, MEAN);

    gradients.forEach((gradient, at) => {
      if (gradient) finishWrite(NAME, gradient, views[at]);
      else if (isPresent[at]) adoptGradient(parameters[at], views[at]);
    });
  }

  release(): void {
    for (const description of this.plans.keys()) this.forget(description);
  }

  private bucketsFor(description: string, views: readonly View[]): Bucket[] {
    const buckets = this.plans.get(description) ?? planBuckets(views, reducedAs);
    this.plans.delete(description);
    this.plans.set(description, buckets);
    const [oldest] = this.plans.keys();
    if (this.plans.size > MOST_PLANS) this.forget(oldest);
    return buckets;
  }

  private forget(description: string): void {
    for (const bucket of this.plans.get(description) ?? []) bucket.release();
    this.plans.delete(description);
  }
}
