/** Every export is a promise. Adding one here is a decision; removing one is a break. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import ts from 'typescript';
import * as main from 'module-device';
import * as distributed from 'module-device/distributed';
import * as testing from 'module-device/testing';
import { ROOT } from '../support/programs';

const words = (text: string) => text.trim().split(/\s+/).sort();

test('the package exports exactly these values', () => {
  expect(Object.keys(main).sort()).toEqual(
    words(`
      device bestDevice cuda webgpu setNumThreads manualSeed
      listDevices synchronize emptyCache memoryStats warmUp getRngState setRngState
      defineOperation activationCheckpoint autocast Optimizer clipGradNorm
      Tensor tensor zeros ones empty full rand randn arange cat stack where tidy keep toDevice
      scaledDotProductAttention rmsNorm rotaryEmbedding swiglu RMSNorm
      tensorFromBytes shareTensors openSharedTensors
      Module Parameter deviceOf devicesOf withEmptyWeights
      module_device getDeviceMetadata onDeviceTransfer beforeDeviceTransfer moveInputs buffer
      untracked noSplit tensorContainer cloneModule toEmpty onDeviceTransferFailed prepareMove
      Linear Embedding LayerNorm BatchNorm1d Dropout ReLU GELU Sequential ModuleList ModuleDict
      Conv1d Conv2d BatchNorm2d MaxPool2d
      quantizeModel QuantizedLinear QuantizedEmbedding
      loadSafetensors saveSafetensors readCheckpointInfo loadModel saveModel
      inferDeviceMap dispatchModel describePlacement formatPlacement
      noGrad crossEntropy mseLoss SGD AdamW DataLoader retryWithSmallerBatch
      DeviceMismatchError OutOfMemoryError DeviceUnavailableError DeviceCompatibilityError
      CheckpointError CudaError WebGpuError DisposedError ModuleBusyError
    `),
  );
  expect(Object.keys(distributed).sort()).toEqual(words('initProcessGroup DistributedError'));
  expect(Object.keys(testing).sort()).toEqual(
    words('simulateCuda expectClose expectDevice expectNoLeaks'),
  );
});

test('every export, types included, has a doc comment and is in the reference', () => {
  const entries = ['', 'distributed', 'testing'].map((folder) =>
    path.join(ROOT, 'dist', folder, 'index.d.ts'),
  );
  const program = ts.createProgram(entries, { noLib: true, types: [] });
  const checker = program.getTypeChecker();
  const exported = entries.flatMap((entry) => {
    const source = program.getSourceFile(entry) as ts.SourceFile;
    return checker.getExportsOfModule(checker.getSymbolAtLocation(source) as ts.Symbol);
  });
  const reference = readFileSync(path.join(ROOT, 'docs', 'api.md'), 'utf8');

  const uncommented = exported.filter(
    (symbol) => checker.getAliasedSymbol(symbol).getDocumentationComment(checker).length === 0,
  );
  const unlisted = exported.filter(
    ({ name }) => !new RegExp(`\`(new |await |@)?${name}\\b`).test(reference),
  );
  expect(exported.length).toBeGreaterThan(Object.keys(main).length);
  expect(uncommented.map(({ name }) => name)).toEqual([]);
  expect(unlisted.map(({ name }) => name)).toEqual([]);
});
