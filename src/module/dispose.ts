/** Disposing a tree, while sparing what modules outside it still hold. */
import { abortClaimsOn } from './claims';
import { Link, type ModuleState } from './state';
import { distinct, modulesOf, tensorsOf } from './tree';

/** Whether one of the links comes from a module that is alive and not among the doomed. */
function isHeldOutside(links: readonly unknown[], doomed: ReadonlySet<ModuleState>): boolean {
  return links.some((link) => {
    const owner = link instanceof Link ? link.owner : undefined;
    return owner !== undefined && !owner.disposed && !doomed.has(owner);
  });
}

function doomedModules(root: ModuleState): Set<ModuleState> {
  const tree = modulesOf(root).map(({ state }) => state);
  const doomed = new Set(tree);
  const shared = tree.filter((state) => state !== root && isHeldOutside(state.parents, doomed));
  for (const spared of shared) {
    for (const { state } of modulesOf(spared)) doomed.delete(state);
  }
  return doomed;
}

/** Loose tensors are left alone: they may be a caller's, and are reclaimed once unreachable. */
export function disposeTree(root: ModuleState): void {
  if (root.disposed) return;
  const doomed = doomedModules(root);
  const tensors = distinct(tensorsOf([...doomed].map((state) => ({ state, path: '' }))))
    .map(({ tensor }) => tensor)
    .filter(({ holders = [] }) => !isHeldOutside(holders, doomed));

  abortClaimsOn(doomed, root.className);
  for (const state of doomed) {
    state.dispatch?.end();
    state.disposed = true;
  }
  for (const tensor of tensors) tensor.dispose();
}
