import assert from 'node:assert/strict'
import { test } from 'node:test'

import { track, unique } from '../js/target.mjs'
import { cli, create, output } from './support.mjs'

test('a snapshot is created, listed and deleted', async (t) => {
  const [id, name] = [await create(t), `conformance-${unique()}`]
  track(id)
  const said = await output(['snapshot', 'create', id, '--name', name])
  const [{ snapshotId }, ...others] = JSON.parse(await output(['snapshot', 'list', id, '--format', 'json']))
  assert.deepEqual([said, others], [`Created snapshot ${snapshotId} from sandbox ${id}\n`, []])
  assert.ok(snapshotId.endsWith(`/${name}:default`), snapshotId)
  assert.deepEqual(await cli(['snapshot', 'delete', snapshotId, `missing-${name}`]), {
    status: 0,
    stdout: `Snapshot ${snapshotId} has been deleted\n`,
    stderr: `Snapshot missing-${name} wasn't found\n`,
  })
})
