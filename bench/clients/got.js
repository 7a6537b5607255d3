// Sends one keyed POST to the given URL with got, and prints the response's body.
import got from 'got';

const response = await got.post(process.argv[2], {
  json: {amount: 500},
  headers: {'idempotency-key': 'order-1'},
  retry: {methods: ['POST']},
});
process.stdout.write(response.body);
