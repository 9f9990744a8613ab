// macOS on Apple silicon kills a program that loads a library without a valid signature, though an
// ad hoc one will do. This checks that a Mach-O file has one, whose hashes cover all the rest.
const assert = require('node:assert/strict');
const { createHash } = require('node:crypto');
const fs = require('node:fs');

const MACH_O_64 = 0xfeedfacf;
const CPU_ARM64 = 0x0100000c;
const LC_CODE_SIGNATURE = 0x1d;
const EMBEDDED_SIGNATURE = 0xfade0cc0;
const CODE_DIRECTORY = 0xfade0c02;
const AD_HOC = 0x2;
const SHA256 = 2;

function signatureOffset(file) {
  assert.deepEqual([file.readUInt32LE(0), file.readUInt32LE(4)], [MACH_O_64, CPU_ARM64]);
  let command = 32;
  for (let left = file.readUInt32LE(16); left > 0; left--) {
    if (file.readUInt32LE(command) === LC_CODE_SIGNATURE) return file.readUInt32LE(command + 8);
    command += file.readUInt32LE(command + 4);
  }
  throw new Error('The file is not signed.');
}

const file = fs.readFileSync(process.argv[2]);
const code = file.subarray(0, signatureOffset(file));

// The signature is big-endian, and its first part is the code directory.
const signature = file.subarray(code.length);
assert.equal(signature.readUInt32BE(0), EMBEDDED_SIGNATURE);
const directory = signature.subarray(signature.readUInt32BE(16));
assert.equal(directory.readUInt32BE(0), CODE_DIRECTORY);
const flags = directory.readUInt32BE(12);
const hashes = directory.subarray(directory.readUInt32BE(16));
const pageCount = directory.readUInt32BE(28);
const signedBytes = directory.readUInt32BE(32);
const [hashBytes, hashType, , pageBits] = directory.subarray(36);

assert.equal(flags & AD_HOC, AD_HOC);
assert.equal(hashType, SHA256);
assert.equal(signedBytes, code.length);
assert.equal(pageCount, Math.ceil(code.length / 2 ** pageBits));
for (let page = 0; page < pageCount; page++) {
  const bytes = code.subarray(page << pageBits, (page + 1) << pageBits);
  const signed = hashes.subarray(page * hashBytes, (page + 1) * hashBytes);
  assert.deepEqual(createHash('sha256').update(bytes).digest(), signed, `Page ${page} differs.`);
}
