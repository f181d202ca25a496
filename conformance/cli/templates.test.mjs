import assert from 'node:assert/strict'
import { mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'

import { labelled, ownName } from '../js/target.mjs'
import { output, rest } from './support.mjs'

const template = (...args) => output(args, { group: 'template' })

test('a Dockerfile with CRLF line ends is built, listed, published and deleted', async (t) => {
  const [folder, name] = [mkdtempSync(join(tmpdir(), 'context-')), ownName()]
  const lines = ['FROM e2bdev/base', 'ENV WORD=made', 'WORKDIR /srv', 'COPY note .', 'RUN echo $WORD \\', '  here >>note', '']
  writeFileSync(join(folder, 'Dockerfile'), lines.join('\r\n'))
  writeFileSync(join(folder, 'note'), 'was ')
  await template('create', name, '--path', folder, '--memory-mb', '512')
  const { sandboxID } = await (await rest('POST', '/sandboxes', { templateID: name, timeout: 600, metadata: labelled() })).json()
  assert.equal(await output(['exec', sandboxID, 'cat note']), 'was made here\n')
  await rest('DELETE', `/sandboxes/${sandboxID}`)

  const own = async () => JSON.parse(await template('list', '--format', 'json')).filter(({ aliases }) => aliases.includes(name))
  await template('publish', name, '--yes')
  assert.deepEqual((await own()).map((row) => [row.public, row.memoryMB, row.spawnCount]), [[true, 512, 1]])
  await template('unpublish', name, '--yes')
  assert.match(await template('list'), new RegExp(`Private.*${name}`))
  await template('delete', name, '--yes')
  assert.deepEqual(await own(), [])
})
