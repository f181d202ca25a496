import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, e2b, mark, marks, snapshot } from './support.mjs'
import { BOOT_MS, UNKNOWN_SANDBOX, unique } from './target.mjs'

test('snapshots are listed, started from and deleted', async (t) => {
  const name = `conformance-${unique()}`
  const source = await create(t)
  await mark(source, 'first')
  const named = await snapshot(source, { name })
  await mark(source, 'second')
  const unnamed = await snapshot(source)

  const paginator = source.listSnapshots({ limit: 1 })
  const pages = []
  while (paginator.hasNext) pages.push((await paginator.nextItems()).map((row) => row.snapshotId))
  assert.deepEqual(pages.sort(), [[named.snapshotId], [unnamed.snapshotId]].sort())
  assert.deepEqual(await e2b.Sandbox.listSnapshots({ name }).nextItems(), [named])

  const copy = await create(t, { template: named.snapshotId })
  assert.deepEqual([await marks(copy), await marks(source)], [['first', 'first'], ['second', 'second']])
  await copy.kill()

  for (const { snapshotId } of [named, unnamed]) {
    assert.equal(await e2b.Sandbox.deleteSnapshot(snapshotId), true)
    assert.equal(await e2b.Sandbox.deleteSnapshot(snapshotId), false)
    await assert.rejects(create(t, { template: snapshotId }), { message: /^404/ })
  }
})

test('a filesystem snapshot has the files, and leaves the source its memory', async (t) => {
  const source = await create(t)
  await mark(source, 'taken')
  const { snapshotId } = await snapshot(source, { mode: 'filesystem' })
  const copy = await create(t, { template: snapshotId, requestTimeoutMs: BOOT_MS })
  assert.deepEqual([await marks(copy), await marks(source)], [['taken', ''], ['taken', 'taken']])
})

test('an unknown sandbox gives no snapshot', async () => {
  await assert.rejects(e2b.Sandbox.createSnapshot(UNKNOWN_SANDBOX), e2b.SandboxNotFoundError)
})
