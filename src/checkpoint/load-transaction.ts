/** A load as a transaction: a move whose tensors take their values from a checkpoint. */
import { CPU, META } from '../core/device';
import { isFloat, sizeOf } from '../core/dtype';
import type { Target } from '../core/target';
import { moveTo } from '../module/move';
import type { Relocation } from '../module/plan';
import { relocateLocked } from '../module/transaction';
import type { TransferProgress } from '../runtime/copy';
import type { LoadPlan, LoadRequest } from './load-plan';
import { Overwrite } from './overwrite';

/** Names only the ways out that are open to this load. */
function outOfMemoryRemedy({ target, inPlace }: LoadRequest, plan: LoadPlan): string {
  const dtypes = Array.from(plan.views.keys(), plan.dtypeOf);
  const canHalve = dtypes.some((dtype) => isFloat(dtype) && sizeOf(dtype) > 2);
  const replaced = [target.device && 'device', inPlace && 'inPlace'].filter(Boolean).join(' and ');
  const spread = `it with deviceMap: 'auto'${replaced && ` in place of ${replaced}`}.`;
  return [
    'The model is as it was.',
    plan.missesInPlace &&
      'A load needs room for the old weights and the new: pass inPlace: true to overwrite them ' +
        'where they are.',
    canHalve ? `Load with dtype: 'float16', or spread ${spread}` : `Spread ${spread}`,
  ]
    .filter(Boolean)
    .join(' ');
}

function loadOnto(target: Target, plan: LoadPlan): Relocation {
  const move = moveTo('loadModel', target);
  return {
    ...move,
    destinationOf: (entry) => {
      const dtype = plan.dtypeOf(entry.tensor);
      const { device, execution } = move.destinationOf(entry, dtype);
      const source = plan.views.get(entry.tensor);
      if (device !== META) return { device, dtype, execution, source };
      // A weight that is offloaded to disk is on meta too. It is read from the new file if its
      // values are in one, and otherwise, as when they were packed on the way, stays on the CPU.
      if (execution && (!source || source.storage.file))
        return { device, dtype, execution, source };
      return {
        device: CPU,
        dtype,
        source,
        execution: execution?.device === CPU ? undefined : execution,
      };
    },
  };
}

export async function loadOntoTarget(
  request: LoadRequest,
  plan: LoadPlan,
  signal: AbortSignal,
  onProgress: ((progress: TransferProgress) => void) | undefined,
): Promise<void> {
  const load = loadOnto(request.target, plan);
  const overwrite = new Overwrite(plan.inPlace);
  const outcome = { isCommitted: false };

  // The staged tensors come first and those overwritten after them, under one count.
  let stagedBytes = 0;
  const report = (bytes: number) =>
    onProgress?.({ bytes, totalBytes: stagedBytes + overwrite.totalBytes });
  const reportStaging = ({ bytes, totalBytes }: TransferProgress) => {
    stagedBytes = totalBytes;
    report(bytes);
  };

  const relocation: Relocation = {
    ...load,
    outOfMemoryRemedy: outOfMemoryRemedy(request, plan),
    beforeCommit: async () => {
      await overwrite.run(signal, (bytes) => report(stagedBytes + bytes));
      plan.refresh();
    },
    onCommit: (modules) => {
      outcome.isCommitted = true;
      load.onCommit?.(modules);
    },
  };
  try {
    const options = { signal, onProgress: onProgress && reportStaging };
    await relocateLocked(request.root, relocation, options);
  } catch (error) {
    throw outcome.isCommitted ? error : overwrite.explain(request.file, error);
  }
}
