import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, e2b, mark, marks, patient } from './support.mjs'
import { LIFETIME_MS, UNKNOWN_SANDBOX, labelled, unique, waitFor } from './target.mjs'

test('a paused sandbox is out of reach, and then goes on where it stopped', async (t) => {
  const metadata = { group: unique() }
  const sbx = await create(t, { metadata, envs: { KEPT: 'variable' } })
  await mark(sbx, 'before')
  const handle = await sbx.commands.run('exec sleep infinity', { background: true, timeoutMs: 0 })
  await handle.disconnect()
  assert.deepEqual([await sbx.pause(), await sbx.betaPause(), await sbx.isRunning()], [true, false, false])
  await assert.rejects(sbx.commands.run('true'), e2b.SandboxNotRunningError)
  await assert.rejects(sbx.setTimeout(LIFETIME_MS), e2b.SandboxNotFoundError)
  const rows = await e2b.Sandbox.list({ query: { metadata: labelled(metadata), state: ['paused'] } }).nextItems()
  assert.deepEqual(rows.map((row) => [row.sandboxId, row.state]), [[sbx.sandboxId, 'paused']])

  const again = await e2b.Sandbox.connect(sbx.sandboxId, { timeoutMs: LIFETIME_MS })
  assert.deepEqual(await marks(again), ['before', 'before'])
  assert.equal((await sbx.commands.run('echo $KEPT', patient)).stdout, 'variable\n')
  assert.equal(await again.commands.kill(handle.pid), true)
})

test('a sandbox pauses at its timeout, and a command wakes it', async (t) => {
  const lifecycle = { onTimeout: 'pause', autoResume: true }
  const sbx = await create(t, { lifecycle })
  await mark(sbx, 'before')
  await sbx.setTimeout(1000)
  await waitFor(async () => (await sbx.getInfo()).state === 'paused', 'the sandbox to pause')
  assert.deepEqual(await marks(sbx), ['before', 'before'])
  const info = await sbx.getInfo()
  assert.deepEqual([info.state, info.lifecycle], ['running', lifecycle])
})

test('an unknown sandbox cannot be paused', async () => {
  await assert.rejects(e2b.Sandbox.pause(UNKNOWN_SANDBOX), e2b.SandboxNotFoundError)
})
