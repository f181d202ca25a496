import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, e2b, fork, mark, marks } from './support.mjs'

test('a running sandbox forks into copies that diverge, and a paused one does not', async (t) => {
  const source = await create(t)
  await mark(source, 'forked')
  const forks = await fork(t, source, { count: 2 })
  await mark(forks[0], 'changed')
  const found = await Promise.all([source, ...forks].map(marks))
  assert.deepEqual(found, [['forked', 'forked'], ['changed', 'changed'], ['forked', 'forked']])

  await source.pause()
  await assert.rejects(fork(t, source), { message: /^409/ })
  await source.kill()
  await assert.rejects(fork(t, source), e2b.SandboxNotFoundError)
})
