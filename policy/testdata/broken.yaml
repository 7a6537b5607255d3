version: 1
rules:
  POST /login:
    limts: 5/min
  /v1/:
    limits: [10/s, 1000]
