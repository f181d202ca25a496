import assert from 'node:assert/strict'

import { e2b, sandboxTest } from './support.mjs'

sandboxTest('every byte round-trips in each format', async ({ sbx, folder }) => {
  const data = Uint8Array.from({ length: 256 }, (_, n) => n)
  const { name, path, type } = await sbx.files.write(`${folder}/new/f`, data.buffer)
  assert.deepEqual([name, path, type], ['f', `${folder}/new/f`, 'file'])
  assert.deepEqual(await sbx.files.read(path, { format: 'bytes' }), data)
  for (const format of ['blob', 'stream']) {
    assert.deepEqual(await new Response(await sbx.files.read(path, { format })).bytes(), data)
  }
})

sandboxTest('an empty file reads as empty', async ({ sbx, folder }) => {
  await sbx.files.write(`${folder}/f`, '')
  assert.equal(await sbx.files.read(`${folder}/f`), '')
})

sandboxTest('odd names round-trip', async ({ sbx, folder }) => {
  const names = ['a b', "it's", '"quoted"', 'line\nbreak', 'naïve-😀', '-rf', '100%25+&=?#'].sort()
  for (const name of names) await sbx.files.write(`${folder}/${name}`, name)
  assert.deepEqual((await sbx.files.list(folder)).map((entry) => entry.name), names)
  for (const name of names) assert.equal(await sbx.files.read(`${folder}/${name}`), name)
})

sandboxTest('directories are made, moved, listed and removed', async ({ sbx: { files }, folder }) => {
  assert.deepEqual([await files.makeDir(`${folder}/a/b`), await files.makeDir(`${folder}/a/b`)], [true, false])
  assert.equal((await files.rename(`${folder}/a`, `${folder}/c`)).type, 'dir')
  const paths = (await files.list(folder, { depth: 2 })).map((entry) => entry.path)
  assert.deepEqual(paths, [`${folder}/c`, `${folder}/c/b`])
  await files.remove(`${folder}/c`)
  assert.deepEqual([await files.exists(folder), await files.exists(`${folder}/c`)], [true, false])
})

sandboxTest('info matches the guest', async ({ sbx, sh, folder }) => {
  await sh('printf 12345 >f; chmod 640 f; touch -d @1700000000 f; ln -s f link', { cwd: folder })
  const { size, mode, permissions, owner, modifiedTime } = await sbx.files.getInfo(`${folder}/f`)
  assert.deepEqual([size, mode, permissions, owner, +modifiedTime], [5, 0o640, '-rw-r-----', 'user', 1700000000000])
  const link = await sbx.files.getInfo(`${folder}/link`)
  assert.deepEqual([link.type, link.symlinkTarget], ['symlink', `${folder}/f`])
})

sandboxTest('errors have their types', async ({ sbx: { files }, folder }) => {
  await assert.rejects(files.read(`${folder}/missing`), e2b.FileNotFoundError)
  await assert.rejects(files.getInfo(`${folder}/missing`), e2b.FileNotFoundError)
  await assert.rejects(files.read(folder), e2b.InvalidArgumentError)
  await assert.rejects(files.list(folder, { user: 'stranger' }), e2b.AuthenticationError)
})
