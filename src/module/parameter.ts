/** The kind of tensor that a module lists, moves and trains. */
import { checkBoolean, checkOptions, show } from '../core/checks';
import { isFloat } from '../core/dtype';
import { metaBackend } from '../runtime/backend';
import { Storage } from '../runtime/storage';
import { View } from '../runtime/view';
import { Tensor } from '../tensor/tensor';
import { isBuildingEmptyWeights } from './empty-weights';

function viewFor(source: unknown): View {
  if (!(source instanceof Tensor)) {
    throw new TypeError(`Parameter: expected a Tensor, not ${show(source)}. Wrap it in tensor().`);
  }
  const { view } = source;
  if (!isBuildingEmptyWeights() || view.backend === metaBackend) return view;
  return new View(Storage.allocate(metaBackend, view.nbytes), view.dtype, view.shape);
}

/** A tensor that becomes a parameter of the module whose field holds it. */
export class Parameter extends Tensor {
  /** Makes the type nominal, so that a plain tensor does not pass for a parameter. */
  declare private readonly isParameter: true;

  /** A new handle on `source`'s storage. Floating-point ones require a gradient unless told. */
  constructor(source: Tensor, options?: { requiresGrad?: boolean }) {
    checkOptions('Parameter', options, ['requiresGrad']);
    const view = viewFor(source);
    const requiresGrad = options?.requiresGrad ?? isFloat(view.dtype);
    checkBoolean('Parameter', 'requiresGrad', requiresGrad);
    super(view);
    this.requiresGrad = requiresGrad;
  }
}
