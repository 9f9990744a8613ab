/** How many threads the CPU back end computes with. */
import { checkInteger } from '../core/checks';
import { addon } from '../native/addon';

const MOST_THREADS = 1024;

let isChosenByUser = false;

/** Sets how many threads the CPU back end computes with, for the whole process. */
export function setNumThreads(count: number): void {
  checkInteger('setNumThreads', 'the number of threads', count, 1);
  if (count > MOST_THREADS) {
    throw new RangeError(`setNumThreads: use at most ${MOST_THREADS} threads, not ${count}.`);
  }
  addon().setThreadCount(count);
  isChosenByUser = true;
}

/** Keeps to this process's share of the cores that it may use, which so many processes have. */
export function shareCores(processes: number): void {
  if (isChosenByUser || processes === 1) return;
  addon().setThreadCount(Math.max(1, Math.floor(addon().threadCount() / processes)));
}
