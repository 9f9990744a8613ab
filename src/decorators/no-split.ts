/** The `@noSplit` class decorator. */
import { declare } from '../module/settings';
import { checkModuleClass, type ClassContext, type ModuleClass } from './class-target';

/**
 * Keeps each instance of a class on one device when a model is planned. Use it for a block whose
 * `forward` combines its children's results, or reads their weights. Also callable as `noSplit(Class)`.
 */
export function noSplit<Class extends ModuleClass>(target: Class, _context?: ClassContext): Class {
  declare(checkModuleClass('noSplit', target)).noSplit = true;
  return target;
}
