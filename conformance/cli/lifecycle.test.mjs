import assert from 'node:assert/strict'
import { test } from 'node:test'

import { UNKNOWN_SANDBOX, WAIT_MS, track, unique } from '../js/target.mjs'
import { cli, create, output, rest } from './support.mjs'

test('create --detach leaves a running sandbox', async (t) => {
  // The CLI cannot label a sandbox, so the runner is told its id, and a short life covers the moment before that.
  const seconds = Math.min(3000, Math.max(30, WAIT_MS / 1000))
  const id = (await output(['create', 'base', '--detach', '--timeout', String(seconds)])).trim()
  assert.match(id, /^[a-z0-9]+$/)
  track(id)
  t.after(() => rest('DELETE', `/sandboxes/${id}`))
  const { state, alias } = await (await rest('GET', `/sandboxes/${id}`)).json()
  assert.deepEqual([state, alias], ['running', 'base'])
})

test('create refuses an unknown template', async () => {
  const { status, stderr } = await cli(['create', `missing-${unique()}`, '--detach'])
  assert.equal(status, 1)
  assert.match(stderr, /404/)
})

test('kill ends a sandbox, and says which it did not find', async (t) => {
  const id = await create(t)
  assert.deepEqual(await cli(['kill', id, UNKNOWN_SANDBOX]), {
    status: 0,
    stdout: `Sandbox ${id} has been killed\n`,
    stderr: `Sandbox ${UNKNOWN_SANDBOX} wasn't found\n`,
  })
  assert.equal((await rest('GET', `/sandboxes/${id}`)).status, 404)
})
