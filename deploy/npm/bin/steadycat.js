#!/usr/bin/env node
import { createRequire } from "node:module";
import process from "node:process";

/** @param {string} message @returns {never} */
function fail(message) {
  process.stderr.write(`steadycat: ${message}\n`);
  // Status 1 would read as a failed verification.
  process.exit(2);
}

function findBinary() {
  const name = `@steadycat/${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/bin/steadycat`);
  } catch {
    return fail(
      `the package ${name}, which holds the binary, is not installed.\n` +
        "There are binaries for macOS and for Linux with glibc, on x64 and arm64. On those, install again without " +
        "--omit=optional. Elsewhere, build steadycat from its source.",
    );
  }
}

if (!process.execve) fail("this needs Node 26, on Linux or macOS");
const binary = findBinary();
// The binary takes this process's place, so signals, the terminal and the exit status need no forwarding.
process.execve(binary, [binary, ...process.argv.slice(2)], process.env);
