/** Reads the arguments of a member's decorator, as a standard one or under experimentalDecorators. */
import type { Module } from '../module/module';
import {
  declare,
  type Declarations,
  type FieldKey,
  type MethodReference,
} from '../module/settings';
import { checkModuleClass } from './class-target';

/** A decorator for a method of a module, in either decorator mode. */
export interface ModuleMethodDecorator<Method extends (...args: never[]) => unknown> {
  <This extends Module, M extends Method>(
    method: M,
    context: ClassMethodDecoratorContext<This> & { static: false },
  ): M;
  <M extends Method>(
    prototype: Module,
    key: string | symbol,
    descriptor: TypedPropertyDescriptor<M>,
  ): void;
}

/** A decorator for a field of a module, in either decorator mode. */
export interface ModuleFieldDecorator {
  <This extends Module, Value>(
    value: undefined,
    context: ClassFieldDecoratorContext<This, Value> & { static: false },
  ): void;
  (prototype: Module, key: string | symbol): void;
}

type MemberKind = 'method' | 'field';
type MemberContext = ClassMethodDecoratorContext | ClassFieldDecoratorContext;

export interface Member extends MethodReference {
  readonly key: FieldKey;
  /** Those of the class that the member is in. */
  readonly declarations: Declarations;
}

export function isStandardCall(args: readonly unknown[]): boolean {
  return typeof args[1] === 'object' && args[1] !== null;
}

function misplaced(decorator: string, kind: MemberKind): TypeError {
  return new TypeError(
    `@${decorator} goes on an instance ${kind} of a Module. Write it bare, just before the ${kind}.`,
  );
}

function standardMember(decorator: string, kind: MemberKind, context: MemberContext): Member {
  if (context.kind !== kind || context.static) throw misplaced(decorator, kind);
  if (context.private && kind === 'field') {
    throw new TypeError(
      `@${decorator}: the module cannot see the field ${String(context.name)}. ` +
        "Use TypeScript's `private` in place of `#`.",
    );
  }
  const metadata = context.metadata as object | undefined;
  if (!metadata) {
    throw new TypeError(`@${decorator} needs decorator metadata. Use TypeScript 5.2 or later.`);
  }

  // A standard decorator cannot see its class, so that check waits for the first instance.
  context.addInitializer(function () {
    checkModuleClass(decorator, (this as object).constructor);
  });
  return {
    key: context.name,
    declarations: declare(metadata),
    identity: context.private ? context : context.name,
    read: (module) => context.access.get(module),
  };
}

function legacyMember(decorator: string, kind: MemberKind, args: readonly unknown[]): Member {
  const [prototype, key, descriptor] = args as [unknown, FieldKey | undefined, PropertyDescriptor?];
  const isMethod = typeof descriptor?.value === 'function';
  const isOfKind = kind === 'method' ? isMethod : !isMethod && !descriptor?.get;
  if (typeof prototype !== 'object' || !prototype || key === undefined || !isOfKind) {
    throw misplaced(decorator, kind);
  }
  return {
    key,
    declarations: declare(checkModuleClass(decorator, prototype.constructor)),
    identity: key,
    read: (module) => Reflect.get(module, key) as unknown,
  };
}

export function memberOf(decorator: string, kind: MemberKind, args: readonly unknown[]): Member {
  return isStandardCall(args)
    ? standardMember(decorator, kind, args[1] as MemberContext)
    : legacyMember(decorator, kind, args);
}
