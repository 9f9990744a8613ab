/** Decides, for each tensor of a model, where a load takes its values from and what dtype it gets. */
import { META } from '../core/device';
import { isFloat, type DType } from '../core/dtype';
import { CheckpointError } from '../core/errors';
import type { Target } from '../core/target';
import { findChangedValues, runWithPauses, type LoadedValue } from '../module/load-warnings';
import { castOf, looseTensorsOf } from '../module/plan';
import type { ModuleState } from '../module/state';
import { checkedModulesOf, distinct, keepsDType, tensorsOf, type TreeTensor } from '../module/tree';
import type { NewValues } from '../planning/footprint';
import { dtypeBufferOf, QuantizedEmbedding } from '../quantization/layers';
import type { View } from '../runtime/view';
import type { Tensor } from '../tensor/tensor';
import type { CheckpointMatch } from './match';
import { sharedStoragesOf, type Member, type SharedStorage } from './shared-storage';

export interface LoadRequest {
  readonly root: ModuleState;
  /** The checkpoint's file or index, for messages. */
  readonly file: string;
  readonly match: CheckpointMatch;
  /** The checkpoint's values, by the model's keys. */
  readonly values: ReadonlyMap<string, View>;
  readonly target: Target;
  /** `dtype: 'auto'`. */
  readonly takesFileDTypes: boolean;
  readonly inPlace: boolean;
}

/** The checkpoint's values for one of the model's tensors. */
export interface KeyedValues {
  readonly key: string;
  readonly source: View;
}

function canOverwrite({ view }: Tensor, { device }: Target, dtype: DType): boolean {
  const here = view.backend.device;
  return (
    here !== META && here === (device ?? here) && view.dtype === dtype && !view.repeatsElements
  );
}

function leftOnMeta(file: string, { path, role, owner, key }: TreeTensor): CheckpointError {
  const isPersistent =
    role === 'parameter' || (role === 'buffer' && !!owner.bufferOptions(key)?.persistent);
  const why = isPersistent ? 'it is missing' : 'it is not a parameter or a persistent buffer';
  return new CheckpointError({
    file,
    key: path,
    reason: `the load would leave ${path} on meta, with no data, since ${why}`,
    remedy: isPersistent
      ? 'Load a checkpoint that has it, or build that layer outside withEmptyWeights().'
      : "Build the model with withEmptyWeights(), which unlike to('meta') keeps buffers real. " +
        'What is computed from a parameter must be computed after the load.',
  });
}

/** What `dtype: 'auto'` changes. A parameter stays floating-point, and `keepDtype` holds. */
function fileDTypesOf({ match, values }: LoadRequest): Map<Tensor, DType> {
  const dtypes = new Map<Tensor, DType>();
  for (const { tensor, path, owner, key, role } of match.entries) {
    const { dtype } = values.get(path) as View;
    const losesFloat = role === 'parameter' && isFloat(tensor.dtype) && !isFloat(dtype);
    if (!losesFloat && !keepsDType(owner, key, role)) dtypes.set(tensor, dtype);
  }

  // A packed table gives the dtype of the file's floats: its own if it came as such, or the first.
  const floatDTypeOf = ({ path, role }: TreeTensor) => {
    const dtype = match.stored.get(path)?.supportedDType();
    return role === 'parameter' && dtype && isFloat(dtype) ? [dtype] : [];
  };
  for (const entry of match.given) {
    const layer = entry.owner.module;
    if (!(layer instanceof QuantizedEmbedding)) continue;
    const dtype = [entry, ...match.entries].flatMap(floatDTypeOf).at(0);
    if (dtype) dtypes.set(dtypeBufferOf(layer), dtype);
  }
  return dtypes;
}

export class LoadPlan implements NewValues {
  /** The new values of the tensors that get new storage. It is complete after `readShared`. */
  readonly views = new Map<Tensor, View>();
  readonly viewsInFile = new Map<Tensor, View>();
  /** The tensors whose own storage is to be written to. */
  readonly inPlace = new Map<Tensor, KeyedValues>();
  /** Whether `inPlace` would have spared the new storage of some tensor. */
  readonly missesInPlace: boolean = false;
  readonly dtypeOf: (tensor: Tensor) => DType;
  private readonly shared: readonly SharedStorage[];

  /** Reads nothing. Throws if a tensor would be left with no values. */
  constructor(private readonly request: LoadRequest) {
    const { root, match, values, target } = request;
    const modules = checkedModulesOf(root);
    const registered = tensorsOf(modules);
    const cast = castOf(registered, target.dtype);
    const fileDTypes = request.takesFileDTypes ? fileDTypesOf(request) : undefined;
    this.dtypeOf = (tensor) => fileDTypes?.get(tensor) ?? cast(tensor);

    const keyOf = new Map(match.entries.map(({ tensor, path }) => [tensor, path]));
    const entries = distinct([...registered, ...looseTensorsOf(modules)]);
    const members: Member[] = [];
    for (const { tensor } of entries) {
      const dtype = this.dtypeOf(tensor);
      const key = keyOf.get(tensor);
      const source = key === undefined ? undefined : values.get(key);
      if (key !== undefined && source && canOverwrite(tensor, target, dtype)) {
        if (request.inPlace) {
          this.inPlace.set(tensor, { key, source });
          continue;
        }
        this.missesInPlace = true;
      }
      if (source) this.views.set(tensor, source.storage.file ? source.readAs(dtype) : source);
      members.push({ tensor, dtype, source });
    }

    this.shared = sharedStoragesOf(members);
    const filled = new Set(this.shared.flatMap((storage) => storage.filledTensors()));
    const empty = entries.find(
      ({ tensor }) => tensor.view.storage.lacksData && !keyOf.has(tensor) && !filled.has(tensor),
    );
    if (empty) throw leftOnMeta(request.file, empty);
  }

  /** Looks for values that the load would change. The result gives the warnings. */
  compareValues(signal: AbortSignal): Promise<() => void> {
    const { file, match, values } = this.request;
    const loaded = match.given.map(({ path, tensor }): LoadedValue => {
      const dtype = this.dtypeOf(tensor);
      return { key: path, target: tensor.view, dtype, source: values.get(path) };
    });
    return runWithPauses(findChangedValues(file, loaded), signal);
  }

  /** Reads the tensors that share storage. All others stay in their files until they are copied. */
  async readShared(signal: AbortSignal): Promise<void> {
    for (const storage of this.shared) {
      await storage.read(signal);
      for (const { tensor } of storage.members) {
        const inFile = this.views.get(tensor);
        if (inFile) this.viewsInFile.set(tensor, inFile);
        this.views.set(tensor, storage.viewFor(tensor));
      }
    }
  }

  /** Catches up with writes to tensors that are not loaded, but share storage with one that is. */
  refresh(): void {
    for (const storage of this.shared) storage.refresh();
  }

  release(): void {
    for (const storage of this.shared) storage.release();
  }
}
