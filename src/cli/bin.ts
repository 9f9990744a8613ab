#!/usr/bin/env node
/** The `module-device` command. */
import { runCommandLine } from './command-line';

// A reader such as `head` may close the pipe before the listing ends.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
});

void runCommandLine(process.argv.slice(2)).then(({ exitCode, stdout, stderr }) => {
  process.stdout.write(stdout);
  process.stderr.write(stderr);
  process.exitCode = exitCode;
});
