// A rascal service whose dead letters are replayed. Usage: rascal_replay_service.js producer COUNT | worker
//
// A message is republished once, and then dead-lettered to orders.dlq with immediateNack. One that succeeds is published to orders.done.
// In normal mode the first attempt of each message fails, so a replayed message succeeds only if its attempt count was reset.
'use strict';

const fs = require('node:fs');
const { BrokerAsPromised, withDefaultConfig } = require('rascal');

const RECOVERY_STRATEGIES = [{ strategy: 'republish', attempts: 1 }, { strategy: 'republish', immediateNack: true }];

const config = withDefaultConfig({
  vhosts: {
    shop: {
      connection: { url: process.env.AMQP_URL },
      exchanges: ['shop'],
      queues: { orders: { options: { deadLetterExchange: '', deadLetterRoutingKey: 'orders.dlq' } } },
      bindings: ['shop[order.*] -> orders'],
      publications: { order: { exchange: 'shop', routingKey: 'order.paid' }, done: { exchange: '', routingKey: 'orders.done' } },
      subscriptions: { orders: { queue: 'orders' } },
    },
  },
});

async function runWorker(broker) {
  const attemptedNumbers = new Set();
  const subscription = await broker.subscribe('orders');
  subscription.on('error', console.error);
  subscription.on('message', async (_message, order, ackOrNack) => {
    if (fs.readFileSync(process.env.HANDLER_MODE_FILE, 'utf8') === 'normal') {
      if (attemptedNumbers.has(order.n)) {
        await broker.publish('done', order, { options: { messageId: String(order.n) } });
        ackOrNack();
        return;
      }
      attemptedNumbers.add(order.n);
    }
    ackOrNack(new Error(`order ${order.n} failed`), RECOVERY_STRATEGIES);
  });
}

async function main() {
  const broker = await BrokerAsPromised.create(config);
  broker.on('error', console.error);
  if (process.argv[2] === 'worker') {
    await runWorker(broker);
    return;
  }
  for (let number = 0; number < Number(process.argv[3]); number++) {
    await broker.publish('order', { n: number });
  }
}

main();
