// What the commands share: a client, and a consumer that stops when it has had enough.

import { randomUUID } from "node:crypto";
import process from "node:process";
import kafkajs from "kafkajs";

// The notice about the default partitioner would come with every producer.
process.env.KAFKAJS_NO_PARTITIONER_WARNING = "1";

/** @param {string} address */
export function connect(address) {
  return new kafkajs.Kafka({
    brokers: [address],
    logLevel: kafkajs.logLevel.WARN,
    // By default, part of the log goes to standard output.
    logCreator: () => (entry) => process.stderr.write(JSON.stringify(entry.log) + "\n"),
  });
}

/**
 * Hands the messages of partition 0 to `take` until it returns true, and commits nothing. kafkajs
 * reads only in a group, so without `groupId` this makes one up.
 *
 * @param {kafkajs.Kafka} kafka
 * @param {string} topic
 * @param {Partial<kafkajs.ConsumerConfig>} config
 * @param {(message: kafkajs.KafkaMessage) => boolean | Promise<boolean>} take
 */
export async function consumeUntil(kafka, topic, config, take) {
  // Disconnecting waits for the fetch in progress.
  const consumer = kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 50, ...config });
  await consumer.connect();
  try {
    await consumer.subscribe({ topic, fromBeginning: true });
    await new Promise((resolve, reject) => {
      let done = false;
      /** @type {kafkajs.EachBatchHandler} */
      const eachBatch = async ({ batch }) => {
        if (batch.partition !== 0) return;
        try {
          for (const message of batch.messages) {
            done ||= await take(message);
          }
        } catch (error) {
          done = true;
          reject(error);
        }
        if (done) resolve(undefined);
      };
      consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
      consumer.run({ autoCommit: false, eachBatch }).catch(reject);
    });
  } finally {
    await consumer.disconnect();
  }
}
