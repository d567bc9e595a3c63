// Supabase's Stripe Sync Engine behind Fastify: verify, upsert the row, answer after the commit.
// It is built as CommonJS, since the library's ES module cannot find its migrations.
import cluster from "node:cluster";
import { availableParallelism } from "node:os";

import { runMigrations, StripeSync } from "@supabase/stripe-sync-engine";
import fastify from "fastify";
import pino from "pino";
import Stripe from "stripe";

/** Of all processes together. Each event is a commit, and concurrent commits share a flush. */
const CONNECTIONS = 64;
const HOST = "127.0.0.1";
const SCHEMA = "stripe";
/** The client insists on one. */
const API_KEY = "unused";

function setting(name: string): string {
  const value = process.env[name];
  if (value === undefined) throw new Error(`${name} is not set`);
  return value;
}

async function start(): Promise<void> {
  // The library only logs a failed migration, and then returns as if all were well.
  const logger = pino({ level: "error" }, { write: (line) => fail(line) });
  await runMigrations({ databaseUrl: setting("DATABASE_URL"), schema: SCHEMA, logger });
  for (let worker = 0; worker < availableParallelism(); worker++) cluster.fork();
  cluster.on("exit", () => process.exit(1));
}

async function serve(): Promise<void> {
  const port = Number(setting("PORT"));
  // It gets no logger, which would write a line for each event.
  const sync = new StripeSync({
    schema: SCHEMA,
    stripeSecretKey: API_KEY,
    stripeWebhookSecret: setting("SECRET"),
    autoExpandLists: false,
    backfillRelatedEntities: false,
    revalidateObjectsViaStripeApi: [],
    poolConfig: {
      connectionString: setting("DATABASE_URL"),
      max: Math.ceil(CONNECTIONS / availableParallelism()),
      // Otherwise the connections would close while other contenders take their turns.
      idleTimeoutMillis: 0,
    },
  });
  // Invoices need no API call, but checkout sessions do whatever the options say. Such a call
  // ends at this server's own 404.
  sync.stripe = new Stripe(API_KEY, { protocol: "http", host: HOST, port, maxNetworkRetries: 0 });

  const app = fastify();
  // The signature covers the bytes as they came.
  app.addContentTypeParser("application/json", { parseAs: "buffer" }, (_, body, done) => done(null, body));
  app.post<{ Body: Buffer; Headers: { "stripe-signature"?: string } }>("/webhooks/stripe", async (request, reply) => {
    try {
      await sync.processWebhook(request.body, request.headers["stripe-signature"]);
    } catch (error) {
      if (error instanceof Stripe.errors.StripeSignatureVerificationError) return reply.code(401).send();
      console.error(error);
      return reply.code(500).send();
    }
    return reply.send();
  });
  await app.listen({ host: HOST, port, backlog: 4096 });
}

function fail(error: unknown): never {
  console.error(error);
  process.exit(1);
}

(cluster.isPrimary ? start() : serve()).catch(fail);
