import assert from 'node:assert/strict'
import { test } from 'node:test'

import { cli, create, output } from './support.mjs'

test('exec --background leaves the process running', async (t) => {
  const id = await create(t)
  const { status, stderr } = await cli(['exec', '--background', id, 'sleep infinity'])
  assert.equal(status, 0, stderr)
  assert.match(stderr, /^\d+\n$/)
  assert.equal(await output(['exec', id, `kill -0 ${Number(stderr)} && echo alive`]), 'alive\n')
})
