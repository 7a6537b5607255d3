// Serves two requests a second at /legacy and at /draft-N, each with that style of
// header. It prints its URL, and stops when its input ends.
import express from 'express';
import {rateLimit} from 'express-rate-limit';

const app = express();
for (const style of ['legacy', 'draft-6', 'draft-7', 'draft-8']) {
  const legacy = style === 'legacy';
  const limiter = rateLimit({windowMs: 1000, limit: 2, legacyHeaders: legacy, standardHeaders: legacy ? false : style});
  app.get(`/${style}`, limiter, (_, response) => response.send('ok'));
}
const server = app.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.on('end', () => process.exit()).resume();
