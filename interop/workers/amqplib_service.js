// An amqplib service with a TTL retry loop. Usage: amqplib_service.js producer | worker reject | worker republish
//
// orders receives 8 messages/s. A failed message waits 5 s in orders.retry, and is published to orders.dlq after its third attempt.
// It reaches orders.retry through the dead-letter route (reject), or by a publish followed by an ack (republish).
'use strict';

const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const amqplib = require('amqplib');

const NORMAL_DURATION_MS = 20;
const SLOW_DURATION_MS = 4000;
// In normal mode, a message whose number is a multiple of this fails on every attempt.
const FAILURE_INTERVAL = 50;
const TICK_MS = 125;
const RETRY_TTL_MS = 5000;
const MAX_ATTEMPTS = 3;
const PREFETCH = 10;

async function openChannel() {
  const connection = await amqplib.connect(process.env.AMQP_URL);
  const channel = await connection.createChannel();
  await channel.assertQueue('orders.dlq');
  await channel.assertQueue('orders.retry', { messageTtl: RETRY_TTL_MS, deadLetterExchange: '', deadLetterRoutingKey: 'orders' });
  await channel.assertQueue('orders', { deadLetterExchange: '', deadLetterRoutingKey: 'orders.retry' });
  return channel;
}

// handleTask reports whether the task succeeded in the mode that HANDLER_MODE_FILE contains: normal, failing or slow.
async function handleTask(taskNumber) {
  const mode = fs.readFileSync(process.env.HANDLER_MODE_FILE, 'utf8').trim();
  await sleep(mode === 'slow' ? SLOW_DURATION_MS : NORMAL_DURATION_MS);
  return mode !== 'failing' && taskNumber % FAILURE_INTERVAL !== 0;
}

function countAttempts(headers = {}) {
  const rejection = headers['x-death']?.find((death) => death.reason === 'rejected');
  return 1 + (headers.attempts ?? rejection?.count ?? 0);
}

async function runWorker(retryMethod) {
  const channel = await openChannel();
  await channel.prefetch(PREFETCH);
  await channel.consume('orders', async (message) => {
    const attempts = countAttempts(message.properties.headers);
    const succeeded = await handleTask(JSON.parse(message.content).taskNumber);
    if (succeeded) {
      channel.ack(message);
    } else if (attempts < MAX_ATTEMPTS && retryMethod === 'reject') {
      channel.reject(message, false);
    } else {
      const queue = attempts < MAX_ATTEMPTS ? 'orders.retry' : 'orders.dlq';
      channel.sendToQueue(queue, message.content, { persistent: true, headers: { attempts } });
      channel.ack(message);
    }
  });
}

async function runProducer() {
  const channel = await openChannel();
  const startTime = performance.now();
  for (let taskNumber = 1; ; taskNumber++) {
    await sleep(Math.max(0, startTime + taskNumber * TICK_MS - performance.now()));
    channel.sendToQueue('orders', Buffer.from(JSON.stringify({ taskNumber })), { persistent: true });
  }
}

if (process.argv[2] === 'producer') {
  runProducer();
} else {
  runWorker(process.argv[3]);
}
