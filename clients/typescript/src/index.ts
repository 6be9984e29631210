export { WebhookVerificationError } from "standardwebhooks";
export { Client, type Options } from "./client.ts";
export { NotEnoughError, RefusedError, SteadycatError, UnavailableError } from "./errors.ts";
export { type Change, changesOf, type Page, verifyWebhook, type WebhookEvent } from "./feed.ts";
export type { Amounts, Hold } from "./hold.ts";
export type * from "./types.ts";
