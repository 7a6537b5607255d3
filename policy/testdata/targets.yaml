version: 1

targets:
  billing:
    url: https://billing.example.com/v1
    limits: 50/s
    concurrency: 10
    retry: {max_attempts: 3, attempt_timeout: 5s}
    fallbacks: [billing-eu]
  billing-eu:
    url: https://eu.billing.example.com/v1
