/** The collectives on tensors and modules. Each checks its arguments even in a group of one. */
import { checkInteger, checkOptions, show } from '../core/checks';
import { isFloat, type DType } from '../core/dtype';
import { checkShape } from '../core/shape';
import { checkIdle } from '../module/lock';
import type { Module } from '../module/module';
import { stateOf } from '../module/state';
import { checkedModulesOf, distinct, tensorsOf } from '../module/tree';
import { describeCall } from '../runtime/collectives/mismatch';
import { REDUCTIONS } from '../runtime/collectives/world';
import type { View } from '../runtime/view';
import { Tensor } from '../tensor/tensor';
import type { Shard } from '../training/shard';
import { copyAll, exchangeInTurn, planBuckets } from './buckets';
import type { Call } from './call';
import { describeView, finishWrite, readSource, readTarget, reducedAs } from './operands';

/** The options of `allReduce`. */
export interface AllReduceOptions {
  /** How the ranks' values are combined. It defaults to `'sum'`. */
  op?: 'sum' | 'mean' | 'max';
}

const REDUCED_WHOLE_TYPES: readonly DType[] = ['int32', 'int64', 'bool'];

function checkReduction(op: unknown, dtype: DType): void {
  if (!REDUCTIONS.some((known) => known === op)) {
    throw new TypeError(`allReduce: op must be 'sum', 'mean' or 'max', not ${show(op)}.`);
  }
  if (isFloat(dtype)) return;
  if (op === 'mean') {
    throw new TypeError(`allReduce: ${dtype} cannot hold a mean. Cast it with to('float32').`);
  }
  if (!REDUCED_WHOLE_TYPES.includes(dtype)) {
    throw new TypeError(`allReduce: ${dtype} does not compute. Cast it with to('int64').`);
  }
}

export async function allReduce(
  call: Call,
  tensor: Tensor,
  options: AllReduceOptions = {},
): Promise<void> {
  checkOptions('allReduce', options, ['op']);
  const { op = 'sum' } = options;
  const view = readTarget('allReduce', tensor);
  checkReduction(op, view.dtype);
  if (call.isAlone) return;

  await call.begin(describeCall(`allReduce(${describeView(view)}, { op: '${op}' })`), [view]);
  const buckets = planBuckets([view], reducedAs);
  await exchangeInTurn(call, buckets, [view], { pattern: 'allReduce', reduction: op });
  finishWrite('allReduce', tensor, view);
}

function checkRoot(operation: string, root: number, { size }: Shard): void {
  if (checkInteger(operation, 'root', root, 0) < size) return;
  throw new RangeError(`${operation}: root must be a rank from 0 to ${size - 1}, not ${root}.`);
}

async function broadcastAll(
  call: Call,
  place: Shard,
  root: number,
  tensors: readonly Tensor[],
  describe: (views: View[]) => string,
): Promise<void> {
  const { operation } = call;
  checkRoot(operation, root, place);
  const role = place.rank === root ? 'root' : 'receiver';
  const read = role === 'root' ? readSource : readTarget;
  const views = tensors.map((tensor) => read(operation, tensor));
  if (call.isAlone) return;

  await call.begin(describe(views), views);
  // The ranks compare their calls even if there is nothing to send.
  if (views.length === 0) await call.send([]);
  const buckets = planBuckets(views, (dtype) => dtype);
  await exchangeInTurn(call, buckets, views, { pattern: 'broadcast', root, role });
  if (role === 'root') return;
  tensors.forEach((tensor, position) => finishWrite(operation, tensor, views[position]));
}

export function broadcast(call: Call, place: Shard, tensor: Tensor, root: number): Promise<void> {
  return broadcastAll(call, place, root, [tensor], ([view]) =>
    describeCall(`broadcast(${describeView(view)}, ${root})`),
  );
}

export function broadcastModule(
  call: Call,
  place: Shard,
  module: Module,
  root: number,
): Promise<void> {
  const state = stateOf(module);
  checkIdle(state, 'broadcastModule');
  const entries = distinct(tensorsOf(checkedModulesOf(state))).filter(
    ({ role }) => role !== 'dummy',
  );
  const describe = (views: View[]) => {
    const lines = entries.map(({ path }, at) => `${path} as ${describeView(views[at])}`);
    return describeCall(`broadcastModule(model, ${root})`, lines);
  };
  const tensors = entries.map(({ tensor }) => tensor);
  return broadcastAll(call, place, root, tensors, describe);
}

export async function allGather(call: Call, place: Shard, tensor: Tensor): Promise<Tensor> {
  const view = readSource('allGather', tensor);
  const shape = checkShape('allGather', [place.size, ...view.shape]);
  const result = call.allocate(view.backend, view.dtype, shape);
  await call.begin(describeCall(`allGather(${describeView(view)})`), [view]);

  const isDirect = call.isAlone || call.carrier === view.backend;
  const sent = isDirect ? result : call.allocate(call.carrier, view.dtype, shape);
  await copyAll([{ from: view, to: sent.with(view.shape, undefined, place.rank * view.numel) }]);
  await call.send([{ pattern: 'allGather', view: sent }]);
  if (!isDirect) await copyAll([{ from: sent, to: result }]);
  return new Tensor(result);
}

export async function barrier(call: Call): Promise<void> {
  await call.begin(describeCall('barrier()'), []);
  await call.send([]);
}
