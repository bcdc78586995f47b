// The driver of KafkaJS.

import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { createInterface } from 'node:readline';
import kafkajs from 'kafkajs';

/**
 * @typedef {{ [key: string]: any }} Settings
 * @typedef {{ partition: number, offset?: number, timestamp: number, key: string | null, value: string | null,
 *   headers: string[][] }} KafkaRecord
 * @typedef {{ settings: Settings, producer: Settings, name: string, topic: string, to: string, records: KafkaRecord[],
 *   count: number, replicas: number, timestamp: number, key: string, value: string, commit: boolean }} Request
 */

const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = kafkajs;

/** @type {kafkajs.Producer} */
let producer;
/** @type {kafkajs.Transaction | undefined} */
let transaction;
let compression = CompressionTypes.None;
/** @type {kafkajs.Admin} */
let admin;
/** @type {Map<string, kafkajs.Consumer>} */
const consumers = new Map();

/** @param {object} line */
function say(line) {
  console.log(JSON.stringify(line));
}

/** @param {Settings} settings */
function client(settings) {
  const [authority, mechanism] = [settings['ssl.ca.location'], settings['sasl.mechanism']?.toLowerCase()];
  return new Kafka({
    brokers: settings['bootstrap.servers'].split(','),
    clientId: settings['client.id'],
    ssl: authority && { ca: readFileSync(authority) },
    sasl: mechanism && { mechanism, username: settings['sasl.username'], password: settings['sasl.password'] },
    // The defaults give up on a busy machine, and before a new leader is elected.
    connectionTimeout: 30_000,
    retry: { retries: 100, maxRetryTime: 1000 },
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  });
}

/** @param {Settings} settings */
async function openProducer(settings) {
  compression = settings['compression.type'] === 'gzip' ? CompressionTypes.GZIP : CompressionTypes.None;
  producer = client(settings).producer({
    createPartitioner: Partitioners.DefaultPartitioner,
    idempotent: settings['enable.idempotence'],
    transactionalId: settings['transactional.id'],
  });
  await producer.connect();
}

/** @param {string} topic @param {KafkaRecord[]} records */
async function send(topic, records) {
  const messages = records.map(({ partition, key, value, timestamp, headers }) => (
    { partition, key, value, timestamp: String(timestamp), headers: Object.fromEntries(headers) }
  ));
  // A retry skips the brokers that have answered. So a call for several partitions silently loses the records of one
  // whose leadership has moved to such a broker.
  for (const partition of new Set(records.map((it) => it.partition))) {
    const own = messages.filter((it) => it.partition === partition);
    await (transaction ?? producer).send({ topic, messages: own, compression });
  }
}

/** @param {boolean} commit */
async function end(commit) {
  await (commit ? transaction?.commit() : transaction?.abort());
  transaction = undefined;
}

/**
 * @param {Settings} settings @param {string} topic
 * @param {(record: KafkaRecord) => void} report @param {(error: Error) => void} fail
 */
async function consume(settings, topic, report, fail) {
  const consumer = client(settings).consumer({
    groupId: settings['group.id'],
    heartbeatInterval: settings['heartbeat.interval.ms'],
    sessionTimeout: settings['session.timeout.ms'],
    readUncommitted: settings['isolation.level'] === 'read_uncommitted',
    // It sends no heartbeat while a fetch waits.
    maxWaitTimeInMs: 500,
  });
  consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || fail(payload.error));
  await consumer.subscribe({ topics: [topic], fromBeginning: settings['auto.offset.reset'] === 'earliest' });
  await consumer.run({
    autoCommit: settings['enable.auto.commit'],
    eachMessage: async ({ partition, message }) => report({
      partition,
      offset: Number(message.offset),
      timestamp: Number(message.timestamp),
      key: message.key?.toString() ?? null,
      value: message.value?.toString() ?? null,
      headers: Object.entries(message.headers ?? {}).map(([name, value]) => [name, String(value)]),
    }),
  });
  return consumer;
}

/** @param {Request} request */
async function relay({ producer: producerSettings, settings, topic, to, count, commit }) {
  /** @type {KafkaRecord[]} */
  const records = [];
  /** @type {Promise<kafkajs.Consumer> | undefined} */
  let consumer;
  await new Promise((resolve, reject) => {
    consumer = consume(settings, topic, (record) => records.push(record) === count && resolve(null), reject);
  });
  await openProducer(producerSettings);
  transaction = await producer.transaction();
  await send(to, records);
  const next = new Map(records.map(({ partition, offset }) => [partition, String(Number(offset) + 1)]));
  const partitions = [...next].map(([partition, offset]) => ({ partition, offset }));
  await transaction.sendOffsets({ consumerGroupId: settings['group.id'], topics: [{ topic, partitions }] });
  await end(commit);
  await producer.disconnect();
  await (await consumer)?.disconnect();
}

/** @type {{ [name: string]: (request: Request) => Promise<unknown> }} */
const handlers = {
  version: async () => createRequire(import.meta.url)('kafkajs/package.json').version,
  open_producer: ({ settings }) => openProducer(settings),
  send: ({ topic, records }) => send(topic, records),
  async begin() {
    transaction = await producer.transaction();
  },
  end: ({ commit }) => end(commit),
  close_producer: () => producer.disconnect(),
  async join({ name, settings, topic }) {
    consumers.set(name, await consume(
      settings,
      topic,
      (record) => say({ consumer: name, record }),
      (error) => say({ consumer: name, error: error.stack }),
    ));
  },
  leave: async ({ name }) => consumers.get(name)?.disconnect(),
  relay,
  async offset_at({ settings, topic, timestamp }) {
    const asker = client(settings).admin();
    const [found] = await asker.fetchTopicOffsetsByTimestamp(topic, timestamp).finally(asker.disconnect);
    return Number(found.offset);
  },
  async open_admin({ settings }) {
    admin = client(settings).admin();
    await admin.connect();
  },
  // Its wait for leaders fails if it asks a broker that does not yet know the topic.
  create_topic: ({ topic, count, replicas, key, value }) => admin.createTopics({
    topics: [{ topic, numPartitions: count, replicationFactor: replicas, configEntries: [{ name: key, value }] }],
    waitForLeaders: false,
  }),
  grow_topic: ({ topic, count }) => admin.createPartitions({ topicPartitions: [{ topic, count }] }),
  async count_partitions({ topic }) {
    return (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length;
  },
  write_setting: ({ topic, key, value }) => admin.alterConfigs({
    resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries: [{ name: key, value }] }],
    validateOnly: false,
  }),
  async read_setting({ topic, key }) {
    const resources = [{ type: ConfigResourceTypes.TOPIC, name: topic, configNames: [key] }];
    const described = await admin.describeConfigs({ resources, includeSynonyms: false });
    return described.resources[0].configEntries[0].configValue;
  },
  list_groups: async () => (await admin.listGroups()).groups.map((group) => group.groupId),
  delete_topic: ({ topic }) => admin.deleteTopics({ topics: [topic] }),
  close_admin: () => admin.disconnect(),
};

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  await handlers[request.do](request).then(
    (answer) => say({ ok: answer ?? null }),
    (error) => say({ error: error.stack }),
  );
}
process.exit();
