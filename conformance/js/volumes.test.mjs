import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, e2b, patient } from './support.mjs'
import { ownName } from './target.mjs'

test('a sandbox and the content API share a volume', async (t) => {
  const volume = await e2b.Volume.create(ownName())
  await volume.writeFile('/dir/note', 'api', { force: true, uid: 1000, gid: 1000 })
  const sbx = await create(t, { volumeMounts: { '/mnt/data': volume } })
  await sbx.commands.run('echo " and $(cat /mnt/data/dir/note)" >>/mnt/data/dir/note', patient)
  assert.equal(await volume.readFile('/dir/note'), 'api and api\n')
  assert.deepEqual((await volume.list('/', { depth: 2 })).map(({ path }) => path), ['/dir', '/dir/note'])
  assert.equal(await volume.exists('/missing'), false)
  await sbx.kill()
  assert.equal(await e2b.Volume.destroy(volume.volumeId), true)
})
