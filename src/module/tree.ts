/** The one walk over a module's tree that every listing and move stands on. */
import { forEachLeaf } from '../tensor/containers';
import type { Tensor } from '../tensor/tensor';
import { Parameter } from './parameter';
import type { FieldKey } from './settings';
import { findState, ownersOf, withAncestors, type ModuleState, type TensorRole } from './state';

export interface TreeModule {
  readonly state: ModuleState;
  /** Dotted, from the root, whose own path is `''`. */
  readonly path: string;
}

export interface TreeTensor {
  readonly tensor: Tensor;
  readonly path: string;
  readonly role: TensorRole;
  readonly owner: ModuleState;
  readonly key: FieldKey;
}

export function joinPath(path: string, name: string): string {
  return path === '' ? name : `${path}.${name}`;
}

/** The modules in a module's own fields, each under the first of its names. */
export function childrenOf(state: ModuleState): TreeModule[] {
  const children = new Map<ModuleState, TreeModule>();
  for (const field of state.fields.values()) {
    if (field.kind !== 'child' || children.has(field.child)) continue;
    children.set(field.child, { state: field.child, path: field.link.name });
  }
  return [...children.values()];
}

/**
 * The modules of a tree, parents first. One that is shared comes once, or with `everyPath` under
 * each of its names. Throws for a cycle.
 */
export function modulesOf(root: ModuleState, everyPath = false): TreeModule[] {
  const modules: TreeModule[] = [];
  /** True while a module's own children are being visited. */
  const isOpen = new Map<ModuleState, boolean>();

  const visit = (state: ModuleState, path: string): void => {
    const open = isOpen.get(state);
    if (open) {
      throw new TypeError(
        `${root.className}: the field '${path}' makes a cycle, since it holds a module that it is ` +
          'inside of. A tree, with or without ModuleList and ModuleDict, only points down: mark ' +
          'a reference to a parent with @untracked.',
      );
    }
    if (open === false && !everyPath) return;

    modules.push({ state, path });
    isOpen.set(state, true);
    for (const field of state.fields.values()) {
      if (field.kind === 'child') visit(field.child, joinPath(path, field.link.name));
    }
    isOpen.set(state, false);
  };
  visit(root, '');
  return modules;
}

/** The parameters and buffers of the modules, under every name. Within one, parameters come first. */
export function tensorsOf(modules: readonly TreeModule[]): TreeTensor[] {
  const tensors: TreeTensor[] = [];
  const buffers: TreeTensor[] = [];
  for (const { state: owner, path } of modules) {
    owner.fields.forEach((field, key) => {
      if (field.kind !== 'tensor') return;
      const { name, role } = field.link;
      if (role === 'loose' || role === 'child') return;
      const entry = { tensor: field.tensor, path: joinPath(path, name), role, owner, key };
      (role === 'parameter' ? tensors : buffers).push(entry);
    });
    if (buffers.length === 0) continue;
    for (const buffer of buffers.splice(0)) tensors.push(buffer);
  }
  return tensors;
}

/** Whether a field holds a buffer that the module's casts leave alone. */
export function keepsDType(owner: ModuleState, key: FieldKey, role: TensorRole): boolean {
  return role !== 'parameter' && owner.bufferOptions(key)?.keepDtype === true;
}

/** Calls `visit` with each object that a module holds outside the tree: loose, or in a container. */
export function forEachLoose(
  state: ModuleState,
  visit: (leaf: object, key: FieldKey) => void,
): void {
  for (const [key, field] of state.fields) {
    if (field.kind === 'container') forEachLeaf(field.container, (leaf) => visit(leaf, key));
    else if (field.kind === 'tensor' && field.link.role === 'loose') visit(field.tensor, key);
  }
}

/** Whether a module or parameter is in the model that `state` is part of. */
function isInSameModel(leaf: object, state: ModuleState): boolean {
  const child = findState(leaf);
  const above = withAncestors(child ? [child] : ownersOf(leaf as Tensor));
  return [...withAncestors([state])].some((ancestor) => above.has(ancestor));
}

/** As `modulesOf`, refusing a tree in which a move would miss a module or a parameter. */
export function checkedModulesOf(root: ModuleState, everyPath = false): TreeModule[] {
  const modules = modulesOf(root, everyPath);
  if (root.summary?.hasLoose === false) return modules;

  for (const { state, path } of modules) {
    forEachLoose(state, (leaf, key) => {
      const kind = leaf instanceof Parameter ? 'parameter' : findState(leaf) && 'module';
      if (!kind || isInSameModel(leaf, state)) return;
      const remedy =
        kind === 'module'
          ? 'Use a ModuleList or ModuleDict'
          : 'Give it a field of its own, or of a module in a ModuleList or ModuleDict';
      throw new TypeError(
        `${root.className}: the field '${joinPath(path, String(key))}' holds a ${kind} in a plain ` +
          `container, where moves would miss it. ${remedy}, or mark the field @untracked.`,
      );
    });
  }
  return modules;
}

/** Each tensor under the first of its names. */
export function distinct(tensors: readonly TreeTensor[]): TreeTensor[] {
  const seen = new Set<Tensor>();
  return tensors.filter(({ tensor }) => !seen.has(tensor) && seen.add(tensor));
}
