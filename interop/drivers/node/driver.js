// Moves records between the standard streams and a broker, through kafkajs.
// harness/clients/driver.py describes the commands and the line format.

import process from "node:process";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";
import { connect, consumeUntil } from "./client.js";
import { format, parse } from "./record.js";
import { serveSession } from "./session.js";

/** @type {Record<string, kafkajs.CompressionTypes>} */
const CODECS = { none: kafkajs.CompressionTypes.None, gzip: kafkajs.CompressionTypes.GZIP };

// kafkajs leaves batching to its caller. This many characters of hex fit any broker's limit.
const BATCH_CHARACTERS = 500_000;

// As MEMBER_CONFIG in harness/groups.py. A heartbeat goes out only between fetches.
const MEMBER_CONFIG = { sessionTimeout: 6000, heartbeatInterval: 300, maxWaitTimeInMs: 100 };

/**
 * @param {kafkajs.Kafka} kafka
 * @param {string[]} args
 */
async function produce(kafka, [topic, codec]) {
  if (!(codec in CODECS)) throw new Error(`unknown codec ${codec}`);
  const producer = kafka.producer({ idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  /** @type {kafkajs.Message[]} */
  const waiting = [];
  const flush = () =>
    producer.send({ topic, compression: CODECS[codec], messages: waiting.splice(0) });
  let characters = 0;
  for await (const line of createInterface({ input: process.stdin })) {
    if (characters > BATCH_CHARACTERS) {
      await flush();
      characters = 0;
    }
    waiting.push(parse(line));
    characters += line.length;
  }
  await flush();
  await producer.disconnect();
}

/**
 * The partition must end in a record.
 *
 * @param {kafkajs.Kafka} kafka
 * @param {string[]} args
 */
async function consume(kafka, [topic]) {
  const admin = kafka.admin();
  await admin.connect();
  const [{ high }] = await admin.fetchTopicOffsets(topic);
  await admin.disconnect();
  let lines = "";
  await consumeUntil(kafka, topic, {}, (message) => {
    lines += format(message) + "\n";
    return Number(message.offset) + 1 >= Number(high);
  });
  process.stdout.write(lines);
}

/**
 * @param {kafkajs.Kafka} kafka
 * @param {string[]} args
 */
async function member(kafka, [topic, groupId]) {
  const consumer = kafka.consumer({ groupId, ...MEMBER_CONFIG });
  process.once("SIGTERM", () => consumer.disconnect());
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ message }) => void process.stdout.write(`${message.value}\n`),
  });
}

/** @type {Record<string, (kafka: kafkajs.Kafka, args: string[]) => Promise<void>>} */
const COMMANDS = { produce, consume, member, session: serveSession };

const [command, address, ...args] = process.argv.slice(2);
if (!(command in COMMANDS)) throw new Error(`unknown command ${command}`);
await COMMANDS[command](connect(address), args);
