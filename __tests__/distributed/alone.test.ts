/** What needs no MPI. The files named *.check.ts start real jobs. */
import { arange, bestDevice, Linear, ones, tensor, withEmptyWeights, zeros } from 'module-device';
import { DistributedError, initProcessGroup } from 'module-device/distributed';
import { planBuckets } from '../../src/distributed/buckets';
import { findLauncher } from '../../src/runtime/collectives/launcher';
import { describeEachDevice } from '../support/devices';
import { runNode } from '../support/programs';

describeEachDevice('a group of one', (device) => {
  test('changes no value, and gathers a copy', async () => {
    await using group = await initProcessGroup();
    expect(group).toMatchObject({ rank: 0, size: 1, localRank: 0, device: bestDevice() });

    const values = arange(0, 4, { device }).to('float32').reshape([2, 2]).transpose(0, 1);
    await group.allReduce(values, { op: 'mean' });
    await group.broadcast(values);
    await group.barrier();
    const all = await group.allGather(values);
    values.copyFrom(zeros([2, 2]));
    expect([all.shape, all.device]).toEqual([[1, 2, 2], device]);
    expect(all.reshape([4]).toArray()).toEqual([0, 2, 1, 3]);

    const layer = new Linear(2, 1, { device });
    layer.weight.grad = tensor([[3, 4]], { device });
    await group.broadcastModule(layer);
    await group.averageGradients(layer.parameters());
    expect([layer.weight.grad.toArray(), layer.bias?.grad]).toEqual([[[3, 4]], undefined]);
  });
});

test('a group of one refuses what a larger one would, and goes on', async () => {
  await using group = await initProcessGroup();
  const [floats, whole] = [ones([2]), ones([2], { dtype: 'int32' })];
  const empty = withEmptyWeights(() => new Linear(1, 1));
  const refusals: [Promise<unknown>, string | RegExp][] = [
    [group.allReduce([1] as never), 'allReduce: expected a Tensor'],
    [group.allReduce(floats, { op: 'min' as never }), "op must be 'sum', 'mean' or 'max'"],
    [group.allReduce(floats, 'max' as never), /allReduce: .*options/],
    [group.allReduce(whole, { op: 'mean' }), 'int32 cannot hold a mean'],
    [group.allReduce(ones([2], { dtype: 'uint8' })), 'uint8 does not compute'],
    [group.allReduce(ones([1]).expand([2])), 'the target is expanded'],
    [group.broadcast(floats, 1), 'root must be a rank from 0 to 0, not 1'],
    [group.broadcastModule(empty), 'weight is on meta'],
    [group.broadcastModule(floats as never), 'Expected a Module'],
    [group.allGather(ones(Array<number>(8).fill(1))), 'at most 8 dimensions'],
    [group.averageGradients(empty as never), /averageGradients: .*parameters\(\)/],
  ];
  const outcomes = await Promise.allSettled(refusals.map(([call]) => call));
  expect(outcomes.filter(({ status }) => status === 'fulfilled')).toEqual([]);
  for (const [call, message] of refusals) await expect(call).rejects.toThrow(message);
  await group.barrier();
});

test('a closed group refuses calls, after those that were made before', async () => {
  const group = await initProcessGroup();
  const gathered = group.allGather(ones([1]));
  await Promise.all([group.close(), group.close()]);
  expect((await gathered).toArray()).toEqual([[1]]);
  const error = await group.barrier().catch((thrown: unknown) => thrown);
  expect(error).toBeInstanceOf(DistributedError);
  expect(error).toMatchObject({ code: 'ERR_DISTRIBUTED', operation: 'barrier', reason: 'closed' });
});

test('small tensors share buckets of at most 16 MiB by dtype, and large ones go alone', () => {
  const ofKiB = (size: number, dtype: 'float32' | 'int32' = 'float32') =>
    zeros([size * 256], { dtype, device: 'meta' }).view;
  const views = [ofKiB(1, 'int32'), ofKiB(1024), ...Array.from({ length: 33 }, () => ofKiB(512))];
  const sizes = planBuckets(views, (dtype) => dtype).map(({ bytes }) => bytes / 1024);
  expect(sizes).toEqual([1, 1024, 16 * 1024, 512]);
});

test('initProcessGroup checks its options', async () => {
  await expect(initProcessGroup({ timeoutMs: 0 })).rejects.toThrow('timeoutMs must be at least 1');
  await expect(initProcessGroup({ timeout: 5 } as never)).rejects.toThrow('timeoutMs');
});

test.each([
  [{}, undefined],
  [{ PMI_RANK: '0', PMI_SIZE: '1' }, undefined],
  [{ SLURM_NTASKS: '8', SLURM_PROCID: '0' }, undefined],
  [{ PMI_RANK: '2', PMI_SIZE: '3' }, ['MPICH', 2, 3]],
  [{ PMI_ID: '1' }, ['MPICH', 1, undefined]],
  [{ OMPI_COMM_WORLD_RANK: '0', OMPI_COMM_WORLD_SIZE: '2', PMIX_RANK: '0' }, ['Open MPI', 0, 2]],
  [{ PMIX_RANK: '3', SLURM_STEP_NUM_TASKS: '4' }, [undefined, 3, 4]],
  [{ SLURM_PROCID: '1', SLURM_STEP_NUM_TASKS: '4' }, [undefined, 1, 4]],
])('the variables %j show the launcher %j', (env, expected) => {
  const launcher = findLauncher(env);
  expect(launcher && [launcher.family, launcher.rank, launcher.size]).toEqual(expected);
});

test('under a launcher, a library that does not load is an error and not a group of one', () => {
  const env = { PMI_RANK: '0', PMI_SIZE: '2', MODULE_DEVICE_MPI: 'no-such-mpi' };
  const source = "require('module-device/distributed').initProcessGroup()";
  const { status, stderr } = runNode(['-e', source], env);
  expect(stderr).toMatch(/DistributedError: .*MPICH's mpiexec.*no-such-mpi.*MODULE_DEVICE_MPI/);
  expect(status).toBe(1);
});
