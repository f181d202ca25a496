import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, e2b, patient } from './support.mjs'
import { ownName } from './target.mjs'

const { Template } = e2b

test('a template has the free disk space that it asks for', async (t) => {
  const [name, minFreeDiskMb] = [ownName(), 16000]
  await Template.build(Template().fromBaseImage(), name, { memoryMB: 512, minFreeDiskMb })
  const sbx = await create(t, { template: name })
  const free = await sbx.commands.run('df -m --output=avail / | tail -n 1', patient)
  assert.ok(Number(free.stdout) >= minFreeDiskMb, free.stdout)
})
