// Runs transactions as standard input directs. harness/clients/session.py describes the commands.

import process from "node:process";
import { createInterface } from "node:readline";
import { consumeUntil } from "./client.js";

/** @import { Kafka, Producer, Transaction } from "kafkajs" */

/** @param {Kafka} kafka */
export async function serveSession(kafka) {
  const session = new Session(kafka);
  for await (const line of createInterface({ input: process.stdin })) {
    const answer = await session.execute(line.split(" ")).then(
      (values) => `ok ${values.join(" ")}`,
      (error) => `error ${error.type} ${JSON.stringify(error.message)}`,
    );
    process.stdout.write(answer + "\n");
  }
  await session.close();
}

class Session {
  #kafka;
  /** @type {Record<string, Producer>} */
  #producers = {};
  /** @type {Record<string, Transaction>} */
  #transactions = {};

  /** @param {Kafka} kafka */
  constructor(kafka) {
    this.#kafka = kafka;
  }

  /**
   * @param {string[]} words
   * @returns {Promise<string[]>}
   */
  async execute([command, ...args]) {
    switch (command) {
      case "begin": {
        const [name, transactionalId] = args;
        this.#producers[name] ??= await this.#producer(transactionalId);
        this.#transactions[name] = await this.#producers[name].transaction();
        return [];
      }
      case "send": {
        const [name, topic, partition, value] = args;
        const messages = [{ partition: Number(partition), value }];
        await this.#transactions[name].send({ topic, messages });
        return [];
      }
      case "end":
        await end(this.#transactions[args[0]], args[1]);
        return [];
      case "copy":
        await this.#copy(args);
        return [];
      case "read":
        return this.#read(args);
      default:
        throw new Error(`unknown command ${command}`);
    }
  }

  async close() {
    await Promise.all(Object.values(this.#producers).map((producer) => producer.disconnect()));
  }

  /** @param {string[]} args */
  async #copy([groupId, source, sink, count, outcome]) {
    const producer = await this.#producer(groupId);
    try {
      const transaction = await producer.transaction();
      let left = Number(count);
      await consumeUntil(this.#kafka, source, { groupId }, async ({ value, offset }) => {
        await transaction.send({ topic: sink, messages: [{ value: String(value).toUpperCase() }] });
        if (--left > 0) return false;
        const partitions = [{ partition: 0, offset: String(Number(offset) + 1) }];
        const topics = [{ topic: source, partitions }];
        await transaction.sendOffsets({ consumerGroupId: groupId, topics });
        await end(transaction, outcome);
        return true;
      });
    } finally {
      await producer.disconnect();
    }
  }

  /** @param {string[]} args */
  async #read([topic, isolation, last]) {
    /** @type {string[]} */
    const values = [];
    const readUncommitted = isolation === "read_uncommitted";
    await consumeUntil(this.#kafka, topic, { readUncommitted }, ({ value }) => {
      values.push(String(value));
      return values.includes(last);
    });
    return values;
  }

  /** @param {string} transactionalId */
  async #producer(transactionalId) {
    const config = { transactionalId, idempotent: true, maxInFlightRequests: 1 };
    const producer = this.#kafka.producer(config);
    await producer.connect();
    return producer;
  }
}

/**
 * @param {Transaction} transaction
 * @param {string} outcome
 */
function end(transaction, outcome) {
  return outcome === "commit" ? transaction.commit() : transaction.abort();
}
