import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'

import { create, e2b, patient, sandboxTest } from './support.mjs'
import { LIFETIME_MS, UNKNOWN_SANDBOX, labelled, unique, waitFor } from './target.mjs'

const END_OF_LIFE = /sandbox was killed or reached its end of life/

test('info describes what was created', async (t) => {
  const sbx = await create(t, { metadata: { owner: 'Zoë' }, envs: { GREETING: 'hello' } })
  const info = await sbx.getInfo()
  assert.deepEqual([info.sandboxId, info.state, info.name], [sbx.sandboxId, 'running', 'base'])
  assert.deepEqual(info.metadata, labelled({ owner: 'Zoë' }))
  assert.equal(Math.round((info.endAt - info.startedAt) / 60_000), Math.round(LIFETIME_MS / 60_000))
  assert.equal((await sbx.commands.run('echo $GREETING', patient)).stdout, 'hello\n')
})

sandboxTest('connect reaches the same machine and only extends', async ({ sbx, folder }) => {
  const { endAt } = await sbx.getInfo()
  const again = await e2b.Sandbox.connect(sbx.sandboxId, { timeoutMs: 60_000 })
  assert.equal((await again.commands.run('pwd', { ...patient, cwd: folder })).stdout, `${folder}\n`)
  assert.deepEqual((await again.getInfo()).endAt, endAt)
  await sbx.connect({ timeoutMs: LIFETIME_MS + 300_000 })
  assert.ok((await sbx.getInfo()).endAt > endAt)
})

test('a sandbox ends at its timeout', async (t) => {
  const sbx = await create(t)
  const handle = await sbx.commands.run('sleep infinity', { ...patient, background: true })
  await sbx.setTimeout(1000)
  await assert.rejects(handle.wait(), END_OF_LIFE)
  await waitFor(async () => !(await sbx.isRunning()), 'the sandbox to expire')
  await assert.rejects(sbx.getInfo(), e2b.SandboxNotFoundError)
})

test('a kill ends running commands and later calls', async (t) => {
  const sbx = await create(t)
  const handle = await sbx.commands.run('sleep infinity', { ...patient, background: true })
  assert.deepEqual([await sbx.kill(), await sbx.kill(), await sbx.isRunning()], [true, false, false])
  await assert.rejects(handle.wait(), e2b.SandboxNotRunningError)
  await assert.rejects(handle.wait(), END_OF_LIFE)
  await assert.rejects(sbx.commands.run('true'), e2b.SandboxNotRunningError)
})

test('a repeated create returns the same sandbox', async (t) => {
  const options = { idempotencyKey: randomUUID() }
  assert.equal((await create(t, options)).sandboxId, (await create(t, options)).sandboxId)
})

test('unknown sandboxes and templates are refused', async (t) => {
  await assert.rejects(e2b.Sandbox.connect(UNKNOWN_SANDBOX), e2b.SandboxNotFoundError)
  await assert.rejects(create(t, { template: `missing-${unique()}` }), { name: 'SandboxError', message: /^404/ })
})
