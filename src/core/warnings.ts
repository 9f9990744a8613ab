/** Warnings about behaviour that is allowed but is probably a mistake. docs/warnings.md lists them. */

export type WarningCode =
  | 'MODULE_DEVICE_IGNORED_ARGUMENT'
  | 'MODULE_DEVICE_LOSS_BROADCAST'
  | 'MODULE_DEVICE_NO_CUBLAS'
  | 'MODULE_DEVICE_NO_COLLECTOR'
  | 'MODULE_DEVICE_THROUGH_HOST'
  | 'MODULE_DEVICE_UNSEEN_TENSORS'
  | 'MODULE_DEVICE_UNSEEN_MODULE'
  | 'MODULE_DEVICE_ASYNC_HOOK'
  | 'MODULE_DEVICE_CALLBACK_FAILED'
  | 'MODULE_DEVICE_PARTIAL_COPY'
  | 'MODULE_DEVICE_NO_GRADIENT'
  | 'MODULE_DEVICE_NAME_CLASH'
  | 'MODULE_DEVICE_TIE_CONFLICT'
  | 'MODULE_DEVICE_DTYPE_KIND';

/** Causes can come from users' data, so a long-running server must not remember all of them. */
const MAX_REMEMBERED = 10_000;

const reported = new Set<string>();

/** Emits a process warning the first time that `code` is met with this `cause`. */
export function warnOnce(code: WarningCode, cause: string, message: string): void {
  const key = `${code} ${cause}`;
  if (reported.has(key)) return;
  if (reported.size >= MAX_REMEMBERED) reported.clear();
  reported.add(key);
  process.emitWarning(message, { type: 'ModuleDeviceWarning', code });
}
