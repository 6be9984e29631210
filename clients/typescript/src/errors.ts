import type { Problem } from "./types.ts";

/** The parent of the errors that a call to the server can end in. */
export class SteadycatError extends Error {
  override name = "SteadycatError";
}

/** The server understood the request and said no. Repeating it will not help. */
export class RefusedError extends SteadycatError {
  override name = "RefusedError";
  readonly status: number;
  /** The cause, such as `key-reused`. */
  readonly code: string;

  constructor(problem: Problem) {
    super(problem.detail);
    this.status = problem.status;
    this.code = codeOf(problem);
  }
}

/** The balance does not cover a spend or a hold, and nothing was taken. */
export class NotEnoughError extends RefusedError {
  override name = "NotEnoughError";
}

/** There is no answer. This does not mean "no access", and a write may or may not have been applied. */
export class UnavailableError extends SteadycatError {
  override name = "UnavailableError";
  /** For a spend, repeat it under this key to learn what became of it. */
  readonly key: string | undefined;

  constructor(reason: string, { key, cause }: { key?: string; cause?: unknown }) {
    super(`steadycat is unavailable: ${reason}`, { cause });
    this.key = key;
  }
}

export const PROBLEM_PREFIX = "urn:steadycat:problem:";

export function codeOf(problem: Problem): string {
  return problem.type.slice(PROBLEM_PREFIX.length);
}
