/** The framework's base class. It is decorated once, and every model inherits that. */
import {
  Module,
  module_device,
  moveInputs,
  noGrad,
  tidy,
  type Device,
  type Tensor,
} from 'module-device';

@module_device({ compatibilityCheck: true })
export abstract class Model extends Module {
  declare readonly device: Device;

  abstract forward(input: Tensor): Tensor;

  /** Runs on an input from any device, and answers with plain numbers. */
  predict(input: Tensor): number[] {
    return tidy(() => noGrad(() => this.forwardHere(input).reshape([-1]).toArray() as number[]));
  }

  @moveInputs
  private forwardHere(input: Tensor): Tensor {
    return this.forward(input);
  }
}
