/** Whether operations record what `backward()` needs. */
import { checkFunction, isThenable } from '../../core/checks';

let recording = true;

export function isRecording(): boolean {
  return recording;
}

/** As `noGrad`, for any result: only the part of `action` that runs at once is covered. */
export function withoutRecording<T>(action: () => T): T {
  const outer = recording;
  recording = false;
  try {
    return action();
  } finally {
    recording = outer;
  }
}

/** Runs `action`, which must be synchronous, without recording gradients. Use it for inference. */
export function noGrad<T>(action: () => T): T {
  checkFunction('noGrad', 'its argument', action);
  const result = withoutRecording(action);
  if (!isThenable(result)) return result;

  // A later failure of the function would hide this error.
  result.then(undefined, () => undefined);
  throw new TypeError(
    'noGrad is synchronous, but its function returned a promise. ' +
      'Put a noGrad around each part between the awaits.',
  );
}
