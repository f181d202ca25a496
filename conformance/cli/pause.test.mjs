import assert from 'node:assert/strict'
import { test } from 'node:test'

import { UNKNOWN_SANDBOX, unique } from '../js/target.mjs'
import { cli, create, only, output, rest } from './support.mjs'

test('pause and resume move a sandbox between the two states', async (t) => {
  const group = { group: unique() }
  const id = await create(t, group)
  assert.equal(await output(['pause', id]), `Sandbox ${id} has been paused\n`)
  assert.equal(await output(['pause', id]), `Sandbox ${id} is already paused\n`)
  const rows = JSON.parse(await output(['list', ...only(group), '--state', 'paused', '--format', 'json']))
  assert.deepEqual(rows.map((row) => [row.sandboxId, row.state]), [[id, 'paused']])
  assert.equal(await output(['resume', id]), `Sandbox ${id} has been resumed\n`)
  assert.equal((await (await rest('GET', `/sandboxes/${id}`)).json()).state, 'running')
})

test('pause and resume say which sandbox they did not find', async () => {
  for (const command of ['pause', 'resume']) {
    const { status, stderr } = await cli([command, UNKNOWN_SANDBOX])
    assert.deepEqual([status, stderr], [1, `Sandbox ${UNKNOWN_SANDBOX} wasn't found\n`])
  }
})
