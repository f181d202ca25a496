import assert from 'node:assert/strict'
import { mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'

import { create, e2b, patient } from './support.mjs'
import { ownName } from './target.mjs'

const { Template } = e2b

test('a template is built with an upload and a start command, and tagged', async (t) => {
  const [folder, name, lines] = [mkdtempSync(join(tmpdir(), 'context-')), ownName(), []]
  writeFileSync(join(folder, 'ü file.txt'), 'copied')
  const template = Template({ fileContextPath: folder })
    .fromBaseImage()
    .copy('*.txt', 'here/')
    .runCmd('cat here/*; echo')
    .setStartCmd('perl -MIO::Socket -e \'$s = IO::Socket::INET->new(LocalPort => 8123, Listen => 1); sleep\'', e2b.waitForPort(8123))
  const built = await Template.build(template, name, { memoryMB: 512, onBuildLogs: (entry) => lines.push(entry.message) })
  assert.ok(lines.some((line) => line.includes('copied')), lines.join('\n'))
  assert.equal((await Template.assignTags(name, 'v1')).buildId, built.buildId)
  const sbx = await create(t, { template: `${name}:v1` })
  assert.equal((await sbx.commands.run('cat ~/here/*; ss -tln | grep -c :8123', patient)).stdout, 'copied1\n')
})

test('a failing step rejects with its cause', async () => {
  const name = ownName()
  await assert.rejects(Template.build(Template().fromBaseImage().runCmd('exit 7'), name, { memoryMB: 512 }), /exit status 7/)
})
