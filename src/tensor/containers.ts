/** Looks through, and rebuilds, the containers that tensors travel in. */
import { types } from 'node:util';
import { isPlainObject } from '../core/checks';

export type Container = unknown[] | Map<unknown, unknown> | Set<unknown> | Record<string, unknown>;

export function isContainer(value: unknown): value is Container {
  if (typeof value !== 'object' || value === null) return false;
  return Array.isArray(value) || isPlainObject(value) || types.isMap(value) || types.isSet(value);
}

/** Calls `visit` with each object that a container holds. Getters are never run. */
function forEachItem(container: Container, visit: (item: object, key: unknown) => void): void {
  const visitObject = (item: unknown, key: unknown) => {
    if (typeof item === 'object' && item !== null) visit(item, key);
  };
  if (Array.isArray(container) || types.isMap(container) || types.isSet(container)) {
    container.forEach(visitObject);
    return;
  }
  for (const key of Object.keys(container)) {
    visitObject(Object.getOwnPropertyDescriptor(container, key)?.value, key);
  }
}

function replaceItem(container: Container, key: unknown, item: unknown): void {
  if (types.isMap(container)) {
    container.set(key, item);
  } else if (types.isSet(container)) {
    container.delete(key);
    container.add(item);
  } else {
    // Defining, since assigning to a key named __proto__ would change the prototype.
    Object.defineProperty(container, key as PropertyKey, { value: item });
  }
}

/** Calls `visit` with every object in `value` that is not itself a container, cycles or not. */
export function forEachLeaf(value: unknown, visit: (leaf: object) => void): void {
  if (typeof value !== 'object' || value === null) return;
  if (!isContainer(value)) {
    visit(value);
    return;
  }
  // A set that grows while it is read serves as the queue, so that depth costs no stack.
  const containers = new Set([value]);
  for (const container of containers) {
    forEachItem(container, (item) => {
      if (isContainer(item)) containers.add(item);
      else visit(item);
    });
  }
}

function shallowCopy(container: Container): Container {
  if (Array.isArray(container)) return container.slice();
  if (types.isMap(container)) return new Map(container);
  if (types.isSet(container)) return new Set(container);
  // By descriptors, so that no getter runs.
  const copy = Object.create(Object.getPrototypeOf(container) as object | null) as Container;
  for (const key of Reflect.ownKeys(container)) {
    const descriptor = Object.getOwnPropertyDescriptor(container, key) ?? {};
    if ('value' in descriptor) descriptor.writable = true;
    Object.defineProperty(copy, key, { ...descriptor, configurable: true });
  }
  return copy;
}

/** Whether some of a container's items cannot be replaced in place. */
export function isReadOnly(container: Container): boolean {
  const descriptors = Object.values(Object.getOwnPropertyDescriptors<object>(container));
  return descriptors.some(({ writable }) => writable === false);
}

/** The containers in `value` through which one of the leaves can be reached. */
function containersLeadingTo(
  value: Container,
  leaves: ReadonlyMap<object, unknown>,
): Set<Container> {
  const leading = new Set<Container>();
  const parentsOf = new Map<Container, Container[]>([[value, []]]);
  for (const container of parentsOf.keys()) {
    forEachItem(container, (item) => {
      if (leaves.has(item)) leading.add(container);
      if (!isContainer(item)) return;
      const parents = parentsOf.get(item);
      if (parents) parents.push(container);
      else parentsOf.set(item, [container]);
    });
  }
  for (const container of leading) {
    for (const parent of parentsOf.get(container) ?? []) leading.add(parent);
  }
  return leading;
}

/**
 * `value` with some leaves replaced. A container that leads to one is copied if `mustCopy` says so,
 * and otherwise changed in place. The rest is shared.
 */
export function withReplacements(
  value: unknown,
  replacements: ReadonlyMap<object, object>,
  mustCopy: (container: Container) => boolean = () => true,
): unknown {
  if (!isContainer(value)) return replacements.get(value as object) ?? value;

  const results = new Map<object, Container>();
  for (const container of containersLeadingTo(value, replacements)) {
    results.set(container, mustCopy(container) ? shallowCopy(container) : container);
  }
  for (const [original, result] of results) {
    forEachItem(original as Container, (item, key) => {
      const replacement = replacements.get(item) ?? results.get(item) ?? item;
      if (replacement !== item) replaceItem(result, key, replacement);
    });
  }
  return results.get(value) ?? value;
}
