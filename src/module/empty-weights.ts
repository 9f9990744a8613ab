/** Building a model without memory for its parameters. */
import { checkFunction, checkSynchronous } from '../core/checks';

let building = false;

export function isBuildingEmptyWeights(): boolean {
  return building;
}

/**
 * Runs `build` with every new parameter on `meta`, ready for `loadModel`. Buffers stay real, so that
 * computed ones survive, and inside it `device` reads `cpu`.
 */
export function withEmptyWeights<T>(build: () => T): T {
  checkFunction('withEmptyWeights', 'its argument', build);
  const wasBuilding = building;
  building = true;
  try {
    const built = build();
    const remedy = 'Await what the model needs first, then build it inside.';
    checkSynchronous('withEmptyWeights', built, remedy);
    return built;
  } finally {
    building = wasBuilding;
  }
}
