local clock = redis.call('TIME') -- read once, since it moves during a script
clock = clock[1] * 1000000 + clock[2]
