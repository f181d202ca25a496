import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, e2b } from './support.mjs'
import { labelled, unique } from './target.mjs'

test('pages follow the order and the filters', async (t) => {
  const group = { group: unique() }
  const awkward = { 'a key/é': '50% & more=+?' }
  const older = (await create(t, { metadata: { ...group, ...awkward } })).sandboxId
  const newer = (await create(t, { metadata: group })).sandboxId

  async function pages({ metadata, ...query } = {}, order) {
    const filter = { metadata: labelled({ ...group, ...metadata }), ...query }
    const paginator = e2b.Sandbox.list({ query: filter, limit: 1, order })
    const found = []
    while (paginator.hasNext) found.push((await paginator.nextItems()).map((row) => row.sandboxId))
    return found
  }

  assert.deepEqual(await pages(), [[newer], [older]])
  assert.deepEqual(await pages({ template: 'base', state: ['running'] }, 'asc'), [[older], [newer]])
  assert.deepEqual(await pages({ metadata: awkward }), [[older]])
  assert.deepEqual(await pages({ state: ['paused'] }), [[]])
})
