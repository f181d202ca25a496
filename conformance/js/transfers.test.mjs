import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'

import { e2b, sandboxTest } from './support.mjs'

for (const useOctetStream of [false, true]) {
  const encoding = useOctetStream ? 'octet-stream' : 'multipart'

  sandboxTest(`several files keep their paths and order (${encoding})`, async ({ sbx, sh, folder }) => {
    const paths = ['z/é 1', 'a/same', 'b/same'].map((name) => `${folder}/${name}`)
    const written = await sbx.files.write(paths.map((path, n) => ({ path, data: `${n}` })), { useOctetStream })
    assert.deepEqual(written.map((entry) => entry.path), paths)
    assert.equal(await sh('cat z/* a/same b/same', { cwd: folder }), '012')
  })

  sandboxTest(`a full disk says so (${encoding})`, async ({ sbx, sh, folder }) => {
    await sh(`sudo mount -t tmpfs -o size=64k tmpfs ${folder}`)
    const write = sbx.files.write(`${folder}/f`, new ArrayBuffer(2 ** 20), { useOctetStream })
    await assert.rejects(write, e2b.NotEnoughSpaceError)
  })
}

for (const gzip of [false, true]) {
  sandboxTest(`a large stream round-trips (${gzip ? 'gzip' : 'plain'})`, async ({ sbx, folder }) => {
    const data = randomBytes(4 * 2 ** 20 + 1)
    await sbx.files.write(`${folder}/f`, new Blob([data]).stream(), { gzip })
    assert.ok(data.equals(await sbx.files.read(`${folder}/f`, { format: 'bytes', gzip })))
  })
}
